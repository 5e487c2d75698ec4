//! The conventions' `gen_ai.evaluation.result`, as a span's event or a log record.

use std::time::{Duration, SystemTime};

use super::received::{Attributes, Role, is_word};
use crate::record::{Detail, EvaluationRecord};

/// `nanos` is the time of the event. Its explanation is content, and is not read.
pub(crate) fn read(attributes: Attributes<'_>, nanos: u64) -> Role {
    let verdict = attributes
        .name("gen_ai.evaluation.score.label")
        .filter(|label| is_word(label));
    let score = attributes.text("gen_ai.evaluation.score.value");
    let score = score
        .and_then(|score| score.parse().ok())
        .filter(|score: &f64| score.is_finite());
    let from_verdict = verdict
        .as_ref()
        .map(|verdict| f64::from(!verdict.eq_ignore_ascii_case("fail")));
    let Some((name, score)) = attributes
        .name("gen_ai.evaluation.name")
        .zip(score.or(from_verdict))
    else {
        return Role::Ignored;
    };
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
    Role::Call(Detail::Evaluation(EvaluationRecord {
        name,
        score,
        verdict: verdict.map(Into::into),
        time,
    }))
}
