//! What differs between two plans.

use askama::Template;
use serde::Deserialize;
use sluice_server::HttpResult;
use sluice_server::actions::plans::{self, Comparison};
use sluice_server::input::{At, Params};
use uuid::Uuid;

use crate::layout::Page;
use crate::visit::Visit;

const MAX_SHOWN: usize = 200;

#[derive(Deserialize)]
pub struct OtherPlan {
    with: Option<Uuid>,
}

#[derive(Template)]
#[template(path = "compare.html")]
struct ComparePage {
    comparison: Comparison,
}

pub async fn show(
    visit: Visit,
    At(id): At<Uuid>,
    Params(OtherPlan { with }): Params<OtherPlan>,
) -> HttpResult<Page> {
    let comparison = plans::compare(&visit.app, &visit.viewer, id, with).await?;
    Ok(Page::new("Two plans", ComparePage { comparison })?.live(false))
}
