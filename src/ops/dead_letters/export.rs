//! Dead letters in a form that can be edited, and corrections encoded again: by the export file, or
//! one letter at a time.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::format::dead_letter::Letter;
use crate::format::export::{Corrections, Data, Edit, ExportFile, FileError, Rows};
use crate::gate::{Payload, Side};
use crate::schema::{Format, Schema};
use crate::services::{JudgeError, LiveJudge, Services};
use crate::text::printable;
use crate::wire::OwnedRecord;

#[derive(Debug, thiserror::Error)]
pub enum CorrectionError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Judge(#[from] JudgeError),
}

/// A key or a value, in each form in which it can be edited.
#[derive(Serialize, ToSchema)]
pub struct Editable {
    /// JSON with values as people write them, if it has a schema. Bytes are base64.
    row: Option<String>,
    /// All of its bytes, as one of these.
    text: Option<String>,
    base64: Option<String>,
}

/// What takes the place of a key or a value.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Replacement {
    /// It is encoded under the schema and in the framing that the letter has.
    Row(String),
    Text(String),
    Base64(String),
}

fn side_of(content: &mut OwnedRecord, side: Side) -> &mut Option<Bytes> {
    match side {
        Side::Key => &mut content.key,
        Side::Value => &mut content.value,
    }
}

/// `None` if that side is null.
pub async fn editable(
    services: &Services,
    letter: &Letter,
    side: Side,
) -> Result<Option<Editable>, JudgeError> {
    let Some(bytes) = side_of(&mut letter.content.clone(), side).take() else {
        return Ok(None);
    };
    let mut judge = services.judge();
    let payload = judge.unframed(&letter.topic, &letter.content, side).await?;
    let row = payload.and_then(|Payload { bytes, schema }| match schema.format() {
        Format::PlainJson => None,
        Format::JsonSchema => String::from_utf8(bytes.into()).ok(),
        // It need not encode again, since it is most often here for not fitting its schema.
        Format::ConnectJson => Some(format!("{:#}", schema.decode(bytes).ok()?.to_json())),
        _ => Some(format!("{:#}", schema.editable(bytes)?)),
    });
    let (text, base64) = match Data::<()>::exact(&bytes) {
        Data::Text(text) => (Some(text), None),
        _ => (None, Some(BASE64_STANDARD.encode(&bytes))),
    };
    Ok(Some(Editable { row, text, base64 }))
}

/// A letter with these sides replaced, or made null.
pub async fn corrected(
    services: &Services,
    mut letter: Letter,
    edits: Vec<(Side, Option<Replacement>)>,
) -> Result<Corrections, CorrectionError> {
    let (mut judge, content) = (services.judge(), &mut letter.content);
    for (side, replacement) in edits {
        let bytes = match replacement {
            None => None,
            Some(Replacement::Text(text)) => Some(text.into()),
            Some(Replacement::Base64(text)) => {
                let unfit = |_| CorrectionError::Unfit(format!("its {side} is not valid base64"));
                Some(BASE64_STANDARD.decode(text.trim()).map_err(unfit)?.into())
            }
            Some(Replacement::Row(row)) => {
                let row = row.into();
                let put = put_row(&mut judge, &letter.topic, content, Edit { side, row });
                put.await?.map_err(CorrectionError::Unfit)?;
                continue;
            }
        };
        *side_of(content, side) = bytes;
    }
    Ok(Corrections::from_iter([(letter.id, letter.content)]))
}

/// Those of a letter's key and value that have a schema id, and can be edited as JSON.
pub async fn rows(judge: &mut LiveJudge<'_>, letter: &Letter) -> Result<Rows, JudgeError> {
    let mut rows = Rows::default();
    for (side, row) in [(Side::Key, &mut rows.key), (Side::Value, &mut rows.value)] {
        let payload = judge
            .registered(&letter.topic, &letter.content, side)
            .await?;
        *row = payload.and_then(|Payload { bytes, schema }| match schema.format() {
            // It is given as it is written, since it is most often here for not fitting its schema.
            Format::JsonSchema => Some(bytes.to_vec()),
            _ => Some(schema.editable(bytes)?.to_string().into()),
        });
    }
    Ok(rows)
}

/// Encodes every edited row, so that a mistake in any is found before the first is replayed.
pub async fn corrections(
    services: &Services,
    file: ExportFile,
) -> Result<Corrections, CorrectionError> {
    let (mut judge, mut records) = (services.judge(), Vec::new());
    for mut record in file.records {
        for edit in std::mem::take(&mut record.edits) {
            let put = put_row(&mut judge, &record.topic, &mut record.content, edit);
            put.await?.map_err(|it| record.place.error(it))?;
        }
        records.push((record.id, record.content));
    }
    Ok(records.into_iter().collect())
}

/// Encodes a row in place of its side's payload. The inner error says why it does not fit.
async fn put_row(
    judge: &mut LiveJudge<'_>,
    topic: &str,
    content: &mut OwnedRecord,
    Edit { side, row }: Edit,
) -> Result<Result<(), String>, JudgeError> {
    let whole = side_of(content, side).clone().unwrap_or_default();
    let payload = judge.unframed(topic, content, side).await?;
    let Some(payload) = payload.filter(|it| it.schema.format() != Format::PlainJson) else {
        return Ok(Err(format!(
            "the `row` of its {side} cannot be encoded, because the registry has no schema for its bytes; check --registry and the record's `topic`"
        )));
    };
    let (before, after) = payload.framing(&whole);
    let encoded = encode(&payload.schema, side, row).map(|it| [before, &it, after].concat());
    Ok(encoded.map(|bytes| *side_of(content, side) = Some(bytes.into())))
}

fn encode(schema: &Schema, side: Side, row: Vec<u8>) -> Result<Vec<u8>, String> {
    if schema.format() == Format::JsonSchema {
        return Ok(row);
    }
    let encoded = schema.parse(&row).and_then(|datum| schema.encode(&datum));
    encoded.map_err(|fault| match (fault.path(), printable(&fault.what, 300)) {
        (_, what) if fault.is_malformed => format!("the `row` of its {side} is malformed: {what}"),
        (path, what) if path.is_empty() => format!("the `row` of its {side} {what}"),
        (path, what) => format!("column `{path}` of its {side} {what}"),
    })
}
