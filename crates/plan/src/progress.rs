//! Reads an apply's progress from the lines that the engine prints.

use sluice_model::progress::{ProgressNote, Step, without_deposed};

use crate::summary::shown;
use crate::{Masker, progress_line};

/// Each step, with the words that start it and those that finish it.
const WORDS: [(Step, &str, &str); 5] = [
    (Step::Create, "Creating...", "Creation complete"),
    (Step::Update, "Modifying...", "Modifications complete"),
    (Step::Destroy, "Destroying...", "Destruction complete"),
    (Step::Read, "Reading...", "Read complete"),
    (Step::Import, "Importing...", "Import complete"),
];

/// The step that `line` says the engine has started or finished. The note has no time yet.
pub fn note_in(line: &str, masker: &Masker) -> Option<ProgressNote> {
    let progress = progress_line(line)?;
    let (address, words) = progress.rsplit_once(": ")?;
    let (step, start, _) =
        WORDS.into_iter().find(|(_, start, end)| words == *start || words.starts_with(end))?;
    // Terraform 0.11 prints ids in another form and cuts them short, so it gives none.
    let id = line
        .strip_prefix(&progress)
        .and_then(|rest| rest.trim().strip_prefix("[id=")?.strip_suffix(']'));
    Some(ProgressNote {
        address: shown(without_deposed(address), masker),
        step: Some(step),
        is_complete: words != start,
        id: id.filter(|_| step != Step::Read).and_then(|id| whole_id(id, masker)),
        is_id_private: false,
        at: None,
    })
}

/// The id, unless showing it would mask or cut it. Such an id would import nothing.
pub(crate) fn whole_id(id: &str, masker: &Masker) -> Option<String> {
    // An engine may shorten a long id in the middle, past the masker's recognition.
    let is_whole = id != "<sensitive>" && !id.contains("...");
    Some(shown(id, masker)).filter(|shown| shown == id && is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Secrets;

    #[test]
    fn a_step_has_its_id_unless_that_holds_a_secret() {
        let mut secrets = Secrets::default();
        secrets.add("hunter2");
        let read = |line| {
            let note = note_in(line, &secrets.masker())?;
            Some(format!("{} {:?} {} {:?}", note.address, note.step(), note.is_complete, note.id))
        };
        for (line, expected) in [
            ("a.b[\"x: y\"]: Creating...", "a.b[\"x: y\"] Create false None"),
            (
                "module.m.a.b: Creation complete after 2s [id=arn:x/[1]]",
                "module.m.a.b Create true Some(\"arn:x/[1]\")",
            ),
            ("a.b: Creation complete after 2s [id=u-hunter2]", "a.b Create true None"),
            ("a.b: Modifying... [id=u-hun...er2]", "a.b Update false None"),
            ("a.b: Modifications complete after 2s [id=1]", "a.b Update true Some(\"1\")"),
            (
                "a.b (deposed object 0123abcd): Destroying... [id=1]",
                "a.b Destroy false Some(\"1\")",
            ),
        ] {
            assert_eq!(read(line).as_deref(), Some(expected));
        }
        assert_eq!(read("a.b: Still creating... [10s elapsed]"), None);
        assert_eq!(read("a.b (local-exec): c.d: Creating..."), None);
    }
}
