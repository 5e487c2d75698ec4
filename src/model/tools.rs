//! Hashes each tool's definition, so that runs in different files can be compared tool by tool.

use serde_json::Value;

use crate::measure::sha256_hex;
use crate::names::bounded;

const SHA_DIGITS: usize = 12;

/// The name and hash of each tool in a list of any API, or in an MCP `tools/list` result.
pub(crate) fn tool_shas(json: &[u8]) -> Vec<(String, String)> {
    let mut shas = Vec::new();
    add(serde_json::from_slice(json).unwrap_or_default(), &mut shas);
    shas
}

fn add(tools: Value, shas: &mut Vec<(String, String)>) {
    let mut tool = match tools {
        Value::Array(tools) => return tools.into_iter().for_each(|tool| add(tool, shas)),
        Value::Object(tool) => tool,
        _ => return,
    };
    let wrappers = [
        "tools",
        "functionDeclarations",
        "function_declarations",
        "function",
        "custom",
    ];
    if let Some(inner) = wrappers.iter().find_map(|&key| tool.remove(key)) {
        return add(inner, shas);
    }
    // A provider's built-in tool may have only a type.
    let name = ["name", "type"]
        .iter()
        .find_map(|&key| tool.get(key)?.as_str());
    let Some(name) = name.map(bounded) else {
        return;
    };
    tool.retain(|key, value| key != "cache_control" && !(key == "type" && value == "function"));
    // One tool has one hash, whichever API it is offered through.
    for key in ["input_schema", "inputSchema", "parametersJsonSchema"] {
        if let Some(schema) = tool.remove(key) {
            tool.insert("parameters".into(), schema);
        }
    }
    let mut definition = Value::Object(tool);
    definition.sort_all_objects();
    shas.push((
        name,
        sha256_hex(definition.to_string().as_bytes())[..SHA_DIGITS].into(),
    ));
}
