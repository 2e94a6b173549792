//! HTTP to S3 in which a body takes as long as it needs, and fails only once it stops moving.
//!
//! object_store's client can limit a whole request or each read, and counts all of an upload as one
//! read. So uploads go through a client of their own, which watches the body leave.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};
use reqwest::{Body, Certificate, NoProxy, Proxy};
use tokio::sync::Notify;
use tokio::time::timeout;

/// How much of an upload counts as progress. A body no larger needs no watching.
const STEP_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Connector {
    /// How long a transfer may stand still.
    pub stall: Duration,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let by_read = (options.clone().with_timeout_disabled()).with_read_timeout(self.stall);
        Ok(HttpClient::new(Client {
            others: ReqwestConnector::default().connect(&by_read)?,
            uploads: upload_client(options).map_err(|error| object_store::Error::Generic {
                store: "S3",
                source: error.into(),
            })?,
            stall: self.stall,
        }))
    }
}

/// Takes the same way to the server as object_store's client does.
fn upload_client(options: &ClientOptions) -> reqwest::Result<reqwest::Client> {
    let get = |key| options.get_config_value(&key);
    let is_on = |key| {
        get(key).is_some_and(|it| ["1", "true", "on", "yes", "y"].contains(&&*it.to_lowercase()))
    };
    let mut client = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .https_only(!is_on(ClientConfigKey::AllowHttp))
        .danger_accept_invalid_certs(is_on(ClientConfigKey::AllowInvalidCertificates));
    if let Some(url) = get(ClientConfigKey::ProxyUrl) {
        let excluded = get(ClientConfigKey::ProxyExcludes).and_then(|it| NoProxy::from_string(&it));
        client = client.proxy(Proxy::all(url)?.no_proxy(excluded));
        if let Some(pem) = get(ClientConfigKey::ProxyCaCertificate) {
            client = client.tls_certs_merge([Certificate::from_pem(pem.as_bytes())?]);
        }
    }
    client.build()
}

#[derive(Debug)]
struct Client {
    uploads: reqwest::Client,
    others: HttpClient,
    stall: Duration,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.body().content_length() <= STEP_BYTES {
            return self.others.execute(request).await;
        }
        let moved = Arc::new(Notify::new());
        let stalled = async { while timeout(self.stall, moved.notified()).await.is_ok() {} };
        tokio::select! {
            biased;
            // Writing the same body again is harmless, so object_store may retry.
            answer = self.upload(request, moved.clone()) => {
                answer.map_err(|error| HttpError::new(HttpErrorKind::Request, error.without_url()))
            }
            () = stalled => {
                let why = format!("an upload has not moved for {:?}", self.stall);
                Err(HttpError::new(HttpErrorKind::Timeout, io::Error::other(why)))
            }
        }
    }
}

impl Client {
    async fn upload(
        &self,
        request: HttpRequest,
        moved: Arc<Notify>,
    ) -> reqwest::Result<HttpResponse> {
        let (head, body) = request.into_parts();
        let steps = (HttpResponseBody::new(body).bytes_stream())
            .map_ok(|part| stream::iter(steps(part).map(Ok::<_, HttpError>)))
            .try_flatten()
            .inspect_ok(move |_| moved.notify_one());
        let request = self.uploads.request(head.method, head.uri.to_string());
        let request = request.headers(head.headers).body(Body::wrap_stream(steps));
        let answer = request.send().await?;
        let (status, headers) = (answer.status(), answer.headers().clone());
        let mut response = HttpResponse::new(answer.bytes().await?.into());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn steps(part: Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..part.len()).step_by(STEP_BYTES);
    starts.map(move |start| part.slice(start..part.len().min(start + STEP_BYTES)))
}
