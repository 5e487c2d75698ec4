//! The middleware for `reqwest-middleware`.

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next, Result};

use super::exchange::Exchange;
use super::layer::TraceModels;

/// ```no_run
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
///     .with(turnscope::client::TraceModels::new())
///     .build();
/// ```
#[async_trait::async_trait]
impl Middleware for TraceModels {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        match Exchange::start(self, &request) {
            Some(exchange) => exchange.trace(next.run(request, extensions), cause).await,
            None => next.run(request, extensions).await,
        }
    }
}

fn cause(error: &reqwest_middleware::Error) -> Option<&reqwest::Error> {
    match error {
        reqwest_middleware::Error::Reqwest(error) => Some(error),
        reqwest_middleware::Error::Middleware(_) => None,
    }
}
