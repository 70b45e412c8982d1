//! The HTML report: the files in `page/`, and a run's data as JSON.
//!
//! Names from the input reach the page only inside that JSON, and the script only ever makes text nodes of them.

mod data;

use crate::{Program, Report};

/// Each file uses only those before it until the page is drawn, which the last one does.
const SCRIPT: &str = concat!(
    include_str!("page/format.js"),
    include_str!("page/dom.js"),
    include_str!("page/model.js"),
    include_str!("page/state.js"),
    include_str!("page/header.js"),
    include_str!("page/roofline_axes.js"),
    include_str!("page/roofline.js"),
    include_str!("page/timeline_view.js"),
    include_str!("page/timeline_paint.js"),
    include_str!("page/timeline_input.js"),
    include_str!("page/timeline.js"),
    include_str!("page/slice.js"),
    include_str!("page/sorting.js"),
    include_str!("page/columns.js"),
    include_str!("page/profile.js"),
    include_str!("page/stalls.js"),
    include_str!("page/bundles.js"),
    include_str!("page/detail.js"),
    include_str!("page/main.js"),
);

pub fn render(program: &Program, report: &Report) -> String {
    format!(
        include_str!("page/page.html"),
        style = include_str!("page/page.css"),
        // With no `<` left, no name can end the script element.
        data = data::of(program, report).to_string().replace('<', "\\u003c"),
        script = SCRIPT,
    )
}
