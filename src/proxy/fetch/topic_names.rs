//! Finds the names of topics that a consumer fetches by id (KIP-516).

use std::sync::Arc;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use uuid::Uuid;

use crate::budget::Budget;
use crate::kafka::{LinkError, PipelinedLink};
use crate::wire::RequestHeader;

/// The first Metadata version that finds a topic by its id.
const METADATA_VERSION: i16 = 12;

/// A name is `None` if the topic has gone, or the consumer's right to it.
pub async fn look_up(
    broker: &PipelinedLink,
    budget: &Budget,
    fetch: &RequestHeader,
    ids: Vec<Uuid>,
) -> Result<Vec<(Uuid, Option<Arc<str>>)>, LinkError> {
    let by_id = |id| {
        MetadataRequestTopic::default()
            .with_topic_id(id)
            .with_name(None)
    };
    let request = MetadataRequest::default()
        .with_topics(Some(ids.into_iter().map(by_id).collect()))
        .with_allow_auto_topic_creation(false);
    // The Fetch response is in hand, so the pool for responses must not be waited on.
    let asking = broker.call_within(&budget.inflated, fetch, METADATA_VERSION, |_| request);
    let (response, _held) = asking.await?;
    let names = response.topics.into_iter().map(|topic| {
        let name = topic.name.filter(|name| !name.is_empty());
        (topic.topic_id, name.map(|name| name.as_str().into()))
    });
    Ok(names.collect())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
    use kafka_protocol::messages::{ApiKey, MetadataResponse};
    use kafka_protocol::protocol::StrBytes;
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;
    use tokio::time::timeout;

    use super::*;
    use crate::budget::MIN_BYTES;
    use crate::socket::BUFFER_BYTES;
    use crate::wire::encode_response;

    #[tokio::test]
    async fn names_are_found_while_fetch_responses_fill_their_pool() {
        let budget = Budget::new(MIN_BYTES as usize);
        let _in_hand = budget.responses.reserve(usize::MAX).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let stream = crate::tls::connect(&address, None).await.unwrap();
        let link = crate::kafka::Link::new(stream, &budget.responses);
        let link = PipelinedLink::new(link, &budget.responses, Default::default());

        let fetch = RequestHeader {
            api: ApiKey::Fetch,
            version: 13,
            correlation_id: 1,
            client_id: None,
        };
        let topic = MetadataResponseTopic::default()
            .with_name(Some(StrBytes::from("orders").into()))
            .with_partitions(vec![Default::default(); 1000]);
        let response = MetadataResponse::default().with_topics(vec![topic]);
        let frame = encode_response(
            &fetch.for_api(ApiKey::Metadata, METADATA_VERSION),
            &response,
        )
        .unwrap();
        assert!(frame.len() > BUFFER_BYTES, "it would need no memory");
        let (mut broker, _) = listener.accept().await.unwrap();

        let asking = look_up(&link, &budget, &fetch, vec![Uuid::nil()]);
        let (names, ()) = tokio::join!(biased; timeout(Duration::from_secs(20), asking), async {
            broker.write_all(&frame).await.unwrap();
            broker.shutdown().await.unwrap();
            link.read_responses().await;
            tokio::task::yield_now().await;
        });
        let names = names.expect("it waits for the memory that it holds");
        assert_eq!(names.unwrap(), [(Uuid::nil(), Some("orders".into()))]);
    }
}
