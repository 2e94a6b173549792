use std::collections::HashMap;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};
use tokio::net::TcpSocket;
use tokio::time::sleep;

use super::*;
use crate::aws::Variables;
use crate::registry::tests::Kafka;

const POINTER: Pointer = Pointer {
    id: Uuid::nil(),
    length: 4,
};
const STALL: Duration = Duration::from_secs(2);
/// A slow server rests this long after each MiB.
const REST: Duration = Duration::from_millis(100);
const NAMES_THE_RIGHT: &str = "User: arn:aws:iam::1:user/a is not authorized to perform: s3:ListBucket on resource: \"arn:aws:s3:::b\"";

#[derive(Clone, Copy, Default, PartialEq)]
enum Pace {
    #[default]
    Quick,
    Slow,
    /// After the first MiB.
    Stalls,
    /// It takes an upload, and never answers.
    Silent,
}

/// S3, as a caller sees it who may not list the bucket.
#[derive(Default)]
struct Bucket {
    objects: Mutex<HashMap<String, Bytes>>,
    /// The message for a missing object.
    refusal: &'static str,
    /// Objects whose names hold this cannot be read.
    unreadable: Mutex<Option<&'static str>>,
    pace: Mutex<Pace>,
}

impl Bucket {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (name, pace) = (request.uri().path().to_owned(), *self.pace.lock());
        let found = self.objects.lock().get(&name).cloned();
        let rest = move || async move {
            match pace {
                Pace::Slow => sleep(REST).await,
                Pace::Stalls => std::future::pending().await,
                _ => {}
            }
        };
        if request.method() == Method::PUT {
            if found.is_some() && request.headers().contains_key("if-none-match") {
                return StatusCode::PRECONDITION_FAILED.into_response();
            }
            let (mut parts, mut body) = (request.into_body().into_data_stream(), Vec::new());
            while let Some(Ok(part)) = parts.next().await {
                if (body.len() + part.len()) >> 20 > body.len() >> 20 {
                    rest().await;
                }
                body.extend_from_slice(&part);
            }
            if pace == Pace::Silent {
                std::future::pending::<()>().await;
            }
            self.objects.lock().insert(name, body.into());
            return [("etag", "1")].into_response();
        }
        let is_unreadable = self.unreadable.lock().is_some_and(|it| name.contains(it));
        let body = match found {
            _ if is_unreadable => return (StatusCode::FORBIDDEN, "Access Denied").into_response(),
            None => return (StatusCode::FORBIDDEN, self.refusal).into_response(),
            Some(body) => body,
        };
        let length = body.len();
        let parts = stream::iter((0..length).step_by(1 << 20)).then(move |start| {
            let part = body.slice(start..length.min(start + (1 << 20)));
            async move {
                if start > 0 {
                    rest().await;
                }
                Ok::<_, std::io::Error>(part)
            }
        });
        ([("content-length", length)], Body::from_stream(parts)).into_response()
    }

    fn open(self: &Arc<Self>) -> Arc<dyn ObjectStore> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(64 << 10).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let endpoint = format!("http://{}", socket.local_addr().unwrap());
        let (listener, bucket) = (socket.listen(8).unwrap(), self.clone());
        let routes = Router::new().fallback(move |request: Request| bucket.answer(request));
        tokio::spawn(axum::serve(listener, routes).into_future());
        open_at(&endpoint).unwrap()
    }
}

fn open_at(endpoint: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let variables = Variables::from_iter([
        ("AWS_ENDPOINT_URL_S3", endpoint),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        // No limit on a whole request may apply.
        ("AWS_TIMEOUT", "1s"),
    ]);
    let location: Location = "s3://bucket/prefix".parse().unwrap();
    location.open_with(&variables, STALL)
}

async fn in_bucket(bucket: &Arc<Bucket>, cluster_id: &str, kafka: &Kafka) -> Store {
    Store::new(bucket.open(), cluster_id.into(), kafka.state().await)
}

async fn store(folder: &TempDir, cluster_id: &str, kafka: &Kafka) -> Store {
    let objects = Location::Directory(folder.path().into()).open().unwrap();
    Store::new(objects, cluster_id.into(), kafka.state().await)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_is_missing_only_from_a_store_that_is_there() {
    let (folder, kafka) = (tempdir().unwrap(), Kafka::start());
    let store = store(&folder, "a", &kafka).await;
    assert!(matches!(
        store.get("t", POINTER).await,
        Err(StoreError::Unmarked)
    ));
    store.prepare().await.unwrap();
    assert_eq!(store.get("t", POINTER).await.unwrap(), Err(Damage::Missing));
    store.put("t", POINTER.id, "body".into()).await.unwrap();
    assert_eq!(store.get("t", POINTER).await.unwrap(), Ok("body".into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_has_one_store_and_a_store_one_cluster() {
    let (folder, unmounted, kafka) = (tempdir().unwrap(), tempdir().unwrap(), Kafka::start());
    store(&folder, "a", &kafka).await.prepare().await.unwrap();
    let astray = store(&unmounted, "a", &kafka).await.prepare().await;
    assert!(matches!(astray, Err(StoreError::Unmarked)));
    let intruder = store(&folder, "b", &Kafka::start()).await.prepare().await;
    assert!(matches!(intruder, Err(StoreError::OtherCluster(id)) if id == "a"));
}

#[tokio::test(flavor = "multi_thread")]
async fn get_and_put_are_rights_enough_and_only_a_body_that_is_proved_missing_is_given_up() {
    for refusal in ["Access Denied", NAMES_THE_RIGHT] {
        let bucket = Arc::new(Bucket {
            refusal,
            ..Bucket::default()
        });
        let kafka = Kafka::start();
        let store = in_bucket(&bucket, "a", &kafka).await;
        store.prepare().await.unwrap();
        match store.get("t", POINTER).await {
            Ok(Err(Damage::Missing)) => assert_eq!(refusal, NAMES_THE_RIGHT),
            Err(StoreError::Refused(_)) => assert_ne!(refusal, NAMES_THE_RIGHT),
            other => panic!("{other:?}"),
        }
        store.put("t", POINTER.id, "body".into()).await.unwrap();
        assert_eq!(store.get("t", POINTER).await.unwrap(), Ok("body".into()));
        *bucket.unreadable.lock() = Some("/t/");
        let hidden = store.get("t", POINTER).await;
        assert!(matches!(hidden, Err(StoreError::Refused(_))));

        let astray = Arc::new(Bucket {
            refusal,
            ..Bucket::default()
        });
        let prepared = in_bucket(&astray, "a", &kafka).await.prepare().await;
        assert!(prepared.is_err() && astray.objects.lock().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_marker_that_may_not_be_read_is_not_replaced() {
    let (bucket, first, second) = (Arc::default(), Kafka::start(), Kafka::start());
    let owner = in_bucket(&bucket, "a", &first).await;
    owner.prepare().await.unwrap();
    *bucket.unreadable.lock() = Some("cluster");
    let intruder = in_bucket(&bucket, "b", &second).await;
    let refused = intruder.prepare().await;
    assert!(matches!(refused, Err(StoreError::Refused(_))));
    assert!(!intruder.state.has_store());
    *bucket.unreadable.lock() = None;
    owner.check_cluster().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_takes_as_long_as_it_needs_but_may_not_stand_still() {
    // A slow server's rests add up to twice the limit.
    let body = Bytes::from([0, 1, 2, 3, 4].repeat(8 << 20));
    let name = Path::from("body");
    let transfers = [Pace::Slow, Pace::Stalls, Pace::Silent].map(async |pace| {
        let bucket = Arc::new(Bucket::default());
        *bucket.pace.lock() = pace;
        (bucket.objects.lock()).insert("/bucket/prefix/body".into(), body.clone());
        let (objects, copy) = (bucket.open(), Path::from("copy"));
        let read = async { objects.get(&name).await?.bytes().await };
        let (read, written) = tokio::join!(read, objects.put(&copy, body.clone().into()));
        assert_eq!(read.is_ok_and(|it| it == body), pace != Pace::Stalls);
        match written {
            Ok(_) => assert!(bucket.objects.lock()["/bucket/prefix/copy"] == body),
            Err(error) => {
                assert!(pace != Pace::Slow && error.to_string().contains("has not moved"))
            }
        }
    });
    futures_util::future::join_all(transfers).await;
}

#[test]
fn an_endpoint_with_no_scheme_is_refused() {
    for endpoint in ["127.0.0.1:9000", "localhost:9000", "ftp://127.0.0.1"] {
        let refusal = open_at(endpoint).unwrap_err().to_string();
        assert!(refusal.contains("https:// or http://"), "{refusal}");
    }
}
