//! Renders the Markdown of a summary comment for a page.

use askama::filters::Safe;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};

/// A comment already keeps other people's text from being markup. As a second guard, this drops all
/// HTML and images, and each link that leads anywhere but to `site`.
pub fn markdown(text: &str, site: &str) -> Safe<String> {
    let mut is_link_kept = false;
    let is_kept = |event: &Event| match event {
        Event::Start(Tag::Link { dest_url, .. }) => {
            is_link_kept = dest_url.strip_prefix(site).is_some_and(|path| path.starts_with('/'));
            is_link_kept
        }
        Event::End(TagEnd::Link) => is_link_kept,
        Event::Html(_) | Event::InlineHtml(_) => false,
        Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => false,
        _ => true,
    };
    let mut page = String::new();
    html::push_html(&mut page, Parser::new_ext(text, Options::ENABLE_GFM).filter(is_kept));
    Safe(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_to_this_site_and_no_html_reach_the_page() {
        let text = "> [!WARNING]\n> **`<b>`** <img src=x> ![a](https://s.test/a.png) \
            [own](https://s.test/runs) [other](https://s.test.evil/x) [script](javascript:1)";
        assert_eq!(
            markdown(text, "https://s.test").0,
            "<blockquote class=\"markdown-alert-warning\">\n<p><strong><code>&lt;b&gt;</code></strong>  a \
             <a href=\"https://s.test/runs\">own</a> other script</p>\n</blockquote>\n"
        );
    }
}
