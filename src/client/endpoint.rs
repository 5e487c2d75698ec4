//! What a URL tells of a model call.

/// Hosts and their providers, in the GenAI conventions' words where those have one.
const HOSTS: [(&str, &str); 14] = [
    ("api.openai.com", "openai"),
    ("openai.azure.com", "azure.ai.openai"),
    ("cognitiveservices.azure.com", "azure.ai.openai"),
    ("services.ai.azure.com", "azure.ai.inference"),
    ("api.anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral_ai"),
    ("api.deepseek.com", "deepseek"),
    ("api.x.ai", "x_ai"),
    ("api.perplexity.ai", "perplexity"),
    ("openrouter.ai", "openrouter"),
    ("ollama.com", "ollama"),
];
const OLLAMA_PORT: u16 = 11434;

#[derive(Debug, PartialEq)]
pub(super) struct Endpoint<'a> {
    pub(super) provider: &'static str,
    /// Where the path names it, as Gemini's does.
    pub(super) model: Option<&'a str>,
    /// Where the path says so.
    pub(super) streams: bool,
    /// Whether only models have such a path. Many services have a `/messages`.
    pub(super) is_certain: bool,
}

impl<'a> Endpoint<'a> {
    /// None if a POST to `url` cannot be a model call.
    pub(super) fn of(url: &'a reqwest::Url) -> Option<Self> {
        let path = url.path().trim_end_matches('/');
        let (folder, last) = path.rsplit_once('/')?;
        let (model, method) = last.rsplit_once(':').unzip();
        let (maker, is_certain) = match method.unwrap_or(last) {
            "generateContent" | "streamGenerateContent" => ("gcp.gemini", true),
            "rawPredict" | "streamRawPredict" if folder.contains("/anthropic/") => {
                ("anthropic", true)
            }
            "completions" if folder.ends_with("/chat") => ("openai", true),
            "responses" => ("openai", folder.ends_with("/v1")),
            "messages" => ("anthropic", false),
            "chat" if folder.ends_with("/api") => ("ollama", false),
            _ => return None,
        };
        let host = url.host_str().unwrap_or_default();
        let known = HOSTS.iter().find(|(domain, _)| {
            // Vertex AI puts its region before a hyphen.
            (host.strip_suffix(domain))
                .is_some_and(|sub| sub.is_empty() || sub.ends_with(['.', '-']))
        });
        let deployment = || folder.split_once("/deployments/")?.1.split('/').next();
        Some(Self {
            provider: match known {
                Some(&(_, provider)) => provider,
                None if url.port() == Some(OLLAMA_PORT) => "ollama",
                None => maker,
            },
            model: model.or_else(deployment),
            streams: method.is_some_and(|method| method.starts_with("stream")),
            is_certain,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_its_provider_and_perhaps_its_model() {
        #[rustfmt::skip]
        let cases = [
            ("https://api.groq.com/openai/v1/chat/completions", Some(("groq", None))),
            ("https://a.openai.azure.com/openai/deployments/big/chat/completions?api-version=1", Some(("azure.ai.openai", Some("big")))),
            ("https://us-east5-aiplatform.googleapis.com/v1/publishers/anthropic/models/c@1:streamRawPredict", Some(("gcp.vertex_ai", Some("c@1")))),
            ("http://gateway/v1beta/models/g-2.5:generateContent?key=k", Some(("gcp.gemini", Some("g-2.5")))),
            ("http://localhost:11434/v1/chat/completions/", Some(("ollama", None))),
            ("https://notollama.com/v1/responses", Some(("openai", None))),
            ("https://api.anthropic.com/v1/messages/count_tokens", None),
            ("https://api.openai.com/v1/responses/resp_1/cancel", None),
            ("https://api.openai.com/v1/files", None),
        ];
        for (url, expected) in cases {
            let url = url.parse().unwrap();
            let found = Endpoint::of(&url).map(|found| (found.provider, found.model));
            assert_eq!(found, expected, "{url}");
        }
    }
}
