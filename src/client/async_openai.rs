//! The tower layer for `async-openai`.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};

use async_openai::error::OpenAIError;
use async_openai::middleware::retry::{OpenAIRetry, OpenAIRetryLayer};
use async_openai::middleware::{HttpRequestFactory, ReqwestService};
use reqwest::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::exchange::Exchange;
use super::layer::TraceModels;
use crate::sync::lock;

/// `async-openai`'s own transport and retries, with each attempt at a model call traced.
///
/// ```no_run
/// let client = async_openai::Client::new().with_http_service(turnscope::client::openai_service());
/// ```
///
/// It sends with a default `reqwest::Client`. For one of your own, use
/// [`TraceModels::openai_service`]; for a stack of your own, [`TraceModels`] is a tower layer.
pub fn openai_service() -> OpenAIRetry<TracedService<ReqwestService>> {
    TraceModels::new().openai_service(reqwest::Client::new())
}

impl TraceModels {
    /// Like [`openai_service`], with these settings and sending with `client`.
    pub fn openai_service(
        self,
        client: reqwest::Client,
    ) -> OpenAIRetry<TracedService<ReqwestService>> {
        OpenAIRetryLayer::default().layer(self.layer(ReqwestService::new(client)))
    }
}

impl<S> Layer<S> for TraceModels {
    type Service = TracedService<S>;

    fn layer(&self, inner: S) -> TracedService<S> {
        let settings = self.clone();
        TracedService { settings, inner }
    }
}

/// The service that the [`TraceModels`] layer makes.
#[derive(Clone, Debug)]
pub struct TracedService<S> {
    settings: TraceModels,
    inner: S,
}

impl<S> Service<HttpRequestFactory> for TracedService<S>
where
    S: Service<HttpRequestFactory, Response = Response> + Clone + Send + 'static,
    S::Error: Into<OpenAIError>,
    S::Future: Send,
{
    type Response = Response;
    type Error = OpenAIError;
    type Future = Pin<Box<dyn Future<Output = Result<Response, OpenAIError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        // The service that was polled ready goes into the future, and a clone stays.
        let clone = self.clone();
        let Self {
            settings,
            mut inner,
        } = std::mem::replace(self, clone);
        Box::pin(async move {
            let request = factory.build().await?;
            let exchange = Exchange::start(&settings, &request);
            let sending = inner.call(starting_with(request, factory));
            let sending = async { sending.await.map_err(Into::into) };
            match exchange {
                Some(exchange) => exchange.trace(sending, cause).await,
                None => sending.await,
            }
        })
    }
}

/// A factory that gives `built` first, so that an upload's files are not opened twice.
fn starting_with(built: Request, factory: HttpRequestFactory) -> HttpRequestFactory {
    let built = Mutex::new(Some(built));
    HttpRequestFactory::new(move || {
        let (built, factory) = (lock(&built).take(), factory.clone());
        async move {
            match built {
                Some(request) => Ok(request),
                None => factory.build().await,
            }
        }
    })
}

fn cause(error: &OpenAIError) -> Option<&reqwest::Error> {
    match error {
        OpenAIError::Reqwest(error) => Some(error),
        _ => None,
    }
}
