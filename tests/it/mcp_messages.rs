//! Context in plain JSON, for a client or server that does not use rmcp.

use serde_json::json;
use turnscope::mcp;
use turnscope::testing::Capture;

use crate::support::scratch::assert_child_of;

#[test]
fn context_is_injected_with_meta_absent_null_or_empty_and_with_no_params() {
    for mut request in [
        json!({}),
        json!({"params": null}),
        json!({"params": {}}),
        json!({"params": {"_meta": null}}),
        json!({"params": {"_meta": {}}}),
        json!({"params": {"_meta": {"traceparent": "stale", "tracestate": "stale=1"}}}),
    ] {
        let capture = Capture::new();
        capture.run_blocking(|| {
            turnscope::tool("Read")
                .server("files")
                .trace_blocking(|_| mcp::inject(&mut request));
            turnscope::tool("Read")
                .served_for(mcp::extract(&request))
                .trace_blocking(|_| ());
        });
        assert_child_of(&capture.spans(), "tools/call Read", "tool.Read");
        assert!(!request.to_string().contains("stale"));
    }
}

#[test]
fn what_cannot_hold_context_is_left_alone_and_gives_none() {
    for request in [
        json!(1),
        json!({"params": [1]}),
        json!({"params": {"_meta": "x"}}),
    ] {
        let mut injected = request.clone();
        Capture::new().run_blocking(|| {
            turnscope::tool("Read").trace_blocking(|_| mcp::inject(&mut injected))
        });
        assert!(injected == request && mcp::extract(&request).is_none());
    }
}
