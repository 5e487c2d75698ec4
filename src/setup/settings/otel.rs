//! The standard variables for the resource and the sampler.
//!
//! The SDK reads them too, but passes over a bad value in silence.

use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;
use opentelemetry_sdk::trace::{Sampler, SpanLimits};
use percent_encoding::percent_decode_str;

use super::env::Env;

const RESOURCE_ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";

/// The service's name, and the resource that carries it.
pub(super) fn resource(env: &Env, service: Option<String>) -> (String, Resource) {
    let attribute = |pair: &str| {
        let (key, value) = pair.split_once('=')?;
        let value = percent_decode_str(value.trim()).decode_utf8_lossy();
        Some(KeyValue::new(key.trim().to_owned(), value.into_owned()))
    };
    let list = env.text(RESOURCE_ATTRIBUTES).unwrap_or_default();
    let pairs = list.split(',').filter(|pair| !pair.trim().is_empty());
    let attributes: Option<Vec<_>> = pairs.map(attribute).collect();
    // The specification discards the whole list for one bad pair.
    let attributes = attributes.unwrap_or_else(|| {
        let expected = "expected key=value pairs, separated by commas";
        env.reject(RESOURCE_ATTRIBUTES, expected);
        Vec::new()
    });
    let named = attributes
        .iter()
        .find(|pair| pair.key == Key::new("service.name"));
    let service = service
        .or_else(|| env.text("OTEL_SERVICE_NAME"))
        .or_else(|| {
            named
                .map(|pair| pair.value.to_string())
                .filter(|name| !name.is_empty())
        })
        .or_else(|| {
            Some(
                std::env::current_exe()
                    .ok()?
                    .file_stem()?
                    .to_string_lossy()
                    .into_owned(),
            )
        })
        .unwrap_or_else(|| "unknown_service".to_owned());
    let resource = Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes(attributes)
        .with_service_name(service.clone())
        .build();
    (service, resource)
}

pub(super) fn sampler(env: &Env) -> Sampler {
    let ratio = || {
        let in_range = |text: &str| {
            text.parse()
                .ok()
                .filter(|ratio| (0.0..=1.0).contains(ratio))
        };
        env.parse("OTEL_TRACES_SAMPLER_ARG", "a ratio from 0 to 1", in_range)
            .unwrap_or(1.0)
    };
    let root = |name: &str| match name {
        "always_on" => Some(Sampler::AlwaysOn),
        "always_off" => Some(Sampler::AlwaysOff),
        "traceidratio" => Some(Sampler::TraceIdRatioBased(ratio())),
        _ => None,
    };
    let expected = "always_on, always_off or traceidratio, with or without parentbased_";
    env.parse("OTEL_TRACES_SAMPLER", expected, |name| {
        match name.strip_prefix("parentbased_") {
            Some(name) => Some(Sampler::ParentBased(Box::new(root(name)?))),
            None => root(name),
        }
    })
    .unwrap_or_else(|| Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
}

/// How many attributes, events and links a span holds.
pub(super) fn span_limits(env: &Env) -> SpanLimits {
    let count = |name: &str| env.parse(name, "a whole number", |text| text.parse().ok());
    let defaults = SpanLimits::default();
    let general = count("OTEL_ATTRIBUTE_COUNT_LIMIT").unwrap_or(defaults.max_attributes_per_span);
    SpanLimits {
        max_attributes_per_span: count("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT").unwrap_or(general),
        max_attributes_per_event: count("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT").unwrap_or(general),
        max_events_per_span: count("OTEL_SPAN_EVENT_COUNT_LIMIT")
            .unwrap_or(defaults.max_events_per_span),
        max_links_per_span: count("OTEL_SPAN_LINK_COUNT_LIMIT")
            .unwrap_or(defaults.max_links_per_span),
        ..defaults
    }
}

/// How many characters an exported attribute's value may have.
pub(super) fn value_length_limit(env: &Env) -> Option<usize> {
    let limit = |name| usize::try_from(env.number(name)?).ok();
    limit("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT")
        .or_else(|| limit("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"))
}
