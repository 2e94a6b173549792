//! Every request but Produce and Fetch. It goes to the broker as it is, and its response comes back
//! with no broker's address in it.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, DescribeClusterResponse, EndTxnResponse, FindCoordinatorResponse,
    InitProducerIdResponse, MetadataResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::connection::{Connection, ConnectionError};
use crate::protocol::addresses::{self, NamesBrokers};
use crate::wire::{Request, RequestHeader, WireError, decode_response, encode_response};

pub async fn serve(connection: &mut Connection, request: Request) -> Result<(), ConnectionError> {
    let is_transactional = match request.header.api {
        ApiKey::EndTxn => return end_transaction(connection, request).await,
        ApiKey::InitProducerId => request.body().string()?.is_some(),
        _ => false,
    };
    let (header, mut frame, _held) = connection.exchange(request).await?;
    match header.api {
        ApiKey::ApiVersions => frame = connection.broker.versions.learn(&header, &frame)?,
        ApiKey::DescribeConfigs => frame = addresses::hide_in_settings(&header, &frame)?,
        ApiKey::InitProducerId if is_transactional => {
            let issued: InitProducerIdResponse = decode_response(&frame, header.version)?;
            if issued.error_code == 0 {
                let mut producers = connection.proxy.producers.lock();
                producers.epoch_issued(issued.producer_id.0, issued.producer_epoch);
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
    Ok(connection.reply(&[frame]).await?)
}

/// Only the coordinator knows whether this client owns the transaction, so nothing is noted until
/// it has accepted the request.
async fn end_transaction(
    connection: &mut Connection,
    request: Request,
) -> Result<(), ConnectionError> {
    let mut body = request.body();
    body.string()?;
    let (producer_id, epoch, is_commit) = (body.i64()?, body.i16()?, body.u8()? != 0);
    let may_commit = connection
        .proxy
        .producers
        .lock()
        .may_commit(producer_id, epoch);
    if is_commit && !may_commit {
        tracing::warn!(
            producer_id,
            epoch,
            "refused a commit whose sequence numbers are not known here; the producer must abort"
        );
        let refusal =
            EndTxnResponse::default().with_error_code(ResponseError::UnknownProducerId.code());
        let frame = encode_response(&request.header, &refusal)?;
        return Ok(connection.reply(&[frame]).await?);
    }
    let (header, frame, _held) = connection.exchange(request).await?;
    if decode_response::<EndTxnResponse>(&frame, header.version)?.error_code == 0 {
        let mut producers = connection.proxy.producers.lock();
        producers.transaction_ended(producer_id, epoch, may_commit);
    }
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
