//! Dead letters to and from the export file, with the schemas that their rows need.

use crate::format::dead_letter::Letter;
use crate::format::export::{Corrections, Edit, ExportFile, FileError, Rows};
use crate::gate::{Payload, Side};
use crate::schema::Format;
use crate::services::{JudgeError, LiveJudge, Services};
use crate::text::printable;

#[derive(Debug, thiserror::Error)]
pub enum CorrectionError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Judge(#[from] JudgeError),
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
        for Edit { side, row } in std::mem::take(&mut record.edits) {
            let payload = judge
                .registered(&record.topic, &record.content, side)
                .await?;
            let encoded =
                encode(payload.as_ref(), side, row).map_err(|it| record.place.error(it))?;
            let payload_len = payload.map_or(0, |it| it.bytes.len());
            let bytes = match side {
                Side::Key => &mut record.content.key,
                Side::Value => &mut record.content.value,
            };
            let framing = bytes
                .as_ref()
                .map_or(&[][..], |it| &it[..it.len() - payload_len]);
            *bytes = Some([framing, &encoded].concat().into());
        }
        records.push((record.id, record.content));
    }
    Ok(records.into_iter().collect())
}

fn encode(original: Option<&Payload<'_>>, side: Side, row: Vec<u8>) -> Result<Vec<u8>, String> {
    let Some(Payload { schema, .. }) = original else {
        return Err(format!(
            "the `row` of its {side} cannot be encoded, because the registry has no schema for its bytes; check --registry and the record's `topic`"
        ));
    };
    if schema.format() == Format::JsonSchema {
        return Ok(row);
    }
    let encoded = schema.parse(&row).and_then(|datum| schema.encode(&datum));
    encoded.map_err(|fault| match (fault.path(), printable(&fault.what, 300)) {
        (path, what) if path.is_empty() => format!("the `row` of its {side} {what}"),
        (path, what) => format!("column `{path}` of its {side} {what}"),
    })
}
