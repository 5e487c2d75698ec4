//! The report as JUnit XML: a test case for the evidence, each expectation and each judged figure.

use std::io::{self, Write};

use askama::filters::{Escaper, Html};
use turnscope::events::Printable;

use super::outcome::Status;
use super::report::{Line, Report};
use crate::compare::Verdict;

struct Case {
    class: &'static str,
    name: String,
    /// `failure`, `error` or `skipped`; none if it passed.
    element: Option<&'static str>,
    message: String,
    details: Vec<Line>,
}

fn cases(report: &Report) -> Vec<Case> {
    let mut cases = vec![Case {
        class: "evidence",
        name: "is enough to judge".into(),
        element: (!report.gaps.is_empty()).then_some("error"),
        message: report.gaps.join("; "),
        details: Vec::new(),
    }];
    cases.extend(report.expectations.iter().map(|outcome| Case {
        class: "expectation",
        name: outcome.expectation.clone(),
        element: match outcome.status {
            Status::Met => None,
            Status::Missed => Some("failure"),
            Status::Unknown => Some("skipped"),
        },
        message: outcome.message.clone(),
        details: report.reasons(outcome),
    }));
    for figure in report
        .comparison
        .iter()
        .flat_map(|comparison| &comparison.figures)
    {
        let (element, details) = match figure.verdict {
            Verdict::NotJudged => continue,
            Verdict::Worse => (Some("failure"), report.causes()),
            Verdict::Unclear | Verdict::Unknown => (Some("skipped"), Vec::new()),
            Verdict::Same | Verdict::Chance | Verdict::Better => (None, Vec::new()),
        };
        let shown = &figure.shown;
        cases.push(Case {
            class: "baseline",
            name: figure.label.clone(),
            element,
            message: format!("{} → {}: {}", shown.before, shown.after, shown.verdict),
            details,
        });
    }
    cases
}

fn escaped(text: &str) -> String {
    // XML allows neither of these two characters, even as a reference.
    let text = Printable(text)
        .to_string()
        .replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    let mut escaped = String::new();
    // Writing to a string cannot fail.
    let _ = Html.write_escaped_str(&mut escaped, &text);
    escaped
}

pub(super) fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let cases = cases(report);
    let with = |element| {
        cases
            .iter()
            .filter(|case| case.element == Some(element))
            .count()
    };
    let counts = format!(
        r#"name="turnscope check" tests="{}" failures="{}" errors="{}""#,
        cases.len(),
        with("failure"),
        with("error"),
    );
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<testsuites {counts}>")?;
    writeln!(
        out,
        r#"  <testsuite {counts} skipped="{}">"#,
        with("skipped")
    )?;
    for case in &cases {
        let (class, name) = (case.class, escaped(&case.name));
        write!(out, r#"    <testcase classname="{class}" name="{name}">"#)?;
        if let Some(element) = case.element {
            write!(out, r#"<{element} message="{}">"#, escaped(&case.message))?;
            for (lead, text) in &case.details {
                writeln!(out, "{lead}: {}", escaped(text))?;
            }
            write!(out, "</{element}>")?;
        }
        writeln!(out, "</testcase>")?;
    }
    writeln!(out, "  </testsuite>\n</testsuites>")
}
