//! Every request but Produce and Fetch. It goes to the broker as it is, and its response comes back
//! with no broker's address in it.

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterResponse, FindCoordinatorResponse, InitProducerIdResponse,
    MetadataResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::connection::{Connection, ConnectionError};
use super::transactions;
use crate::clock::now_ms;
use crate::format::state::sequencers::ProducerEpoch;
use crate::protocol::addresses::{self, NamesBrokers};
use crate::protocol::produce::RequestId;
use crate::wire::{Request, RequestHeader, WireError, decode_response, encode_response};

pub async fn serve(
    connection: &Connection,
    (id, request): (RequestId, Request),
) -> Result<(), ConnectionError> {
    connection.proxy.members.lock().note(&request, now_ms());
    let is_transactional = match request.header.api {
        ApiKey::EndTxn => return transactions::end(connection, request).await,
        ApiKey::InitProducerId => request.body().string()?.is_some(),
        _ => false,
    };
    let (header, mut frame, _held) = connection
        .exchange_behind(connection.turn_of(id), request)
        .await?;
    match header.api {
        ApiKey::ApiVersions => frame = connection.broker.versions.lock().learn(&header, &frame)?,
        ApiKey::DescribeConfigs => frame = addresses::hide_in_settings(&header, &frame)?,
        ApiKey::InitProducerId if is_transactional => {
            let issued: InitProducerIdResponse = decode_response(&frame, header.version)?;
            if issued.error_code == 0 {
                connection
                    .proxy
                    .producers
                    .lock()
                    .epoch_issued(ProducerEpoch {
                        producer_id: issued.producer_id.0,
                        epoch: issued.producer_epoch,
                    });
            }
        }
        ApiKey::Metadata => {
            frame = readdress::<MetadataResponse>(connection, &header, &frame).await?
        }
        ApiKey::FindCoordinator => {
            frame = readdress::<FindCoordinatorResponse>(connection, &header, &frame).await?
        }
        ApiKey::DescribeCluster => {
            frame = readdress::<DescribeClusterResponse>(connection, &header, &frame).await?
        }
        _ => {}
    }
    connection.turn_of(id).await;
    Ok(connection.reply(&[frame]).await?)
}

async fn readdress<R>(
    connection: &Connection,
    request: &RequestHeader,
    frame: &Bytes,
) -> Result<Bytes, WireError>
where
    R: NamesBrokers + Decodable + Encodable + HeaderVersion,
{
    let mut response: R = decode_response(frame, request.version)?;
    connection.readdress(&mut response).await;
    encode_response(request, &response)
}
