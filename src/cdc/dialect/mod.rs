//! The dialects in which sources write their events. Each implements [`Dialect`], and
//! nothing else in headgate knows one from another.

mod canal;
mod cassandra;
mod cloud_events;
mod event;
mod flattened;
mod interface;
mod maxwell;
mod mongodb;
mod outline;
mod relational;
mod ticdc;
mod value;

pub use self::event::Event;
pub use self::flattened::source_member_of;
pub use self::interface::{Columns, Dialect, EventKind};
pub use self::mongodb::{is_flattened_document, may_be_flattened_document};
use self::outline::Outline;
use self::relational::RELATIONAL;
pub use self::relational::is_envelope_of;
use super::json_parts::JsonParts;
use super::source::Source;
use crate::schema::{Format, Model};
use crate::wire::{HeaderList, Headers};

/// In the order in which they are asked. What none of them knows is a flattened row, or like one.
const DIALECTS: [&dyn Dialect; 9] = [
    &mongodb::Mongodb,
    RELATIONAL,
    &cassandra::Cassandra,
    &cloud_events::CloudEvents,
    &ticdc::Watermark,
    &ticdc::AvroRow,
    &relational::Control,
    &maxwell::Maxwell,
    &canal::Canal,
];
pub const FLATTENED: &dyn Dialect = &flattened::Flattened;

fn recognized(value: Outline<'_>) -> Option<&'static dyn Dialect> {
    DIALECTS.into_iter().find(|it| it.recognizes(value))
}

fn of(value: Outline<'_>) -> &'static dyn Dialect {
    recognized(value).unwrap_or(FLATTENED)
}

pub fn of_model(model: &Model) -> &'static dyn Dialect {
    match model.format {
        // What is learned from plain JSON is the row already, whatever its columns are called.
        Format::PlainJson => FLATTENED,
        _ => of(Outline::Schema(model)),
    }
}

pub fn columns_of(model: &Model) -> Columns {
    of_model(model).columns(Outline::Schema(model))
}

/// Plain JSON without the `payload` that TiCDC puts around it, and its dialect.
pub fn plain<'a>(parts: JsonParts<'a>, headers: Headers<'a>) -> Event<'a> {
    let inner = parts.wrapped().and_then(|it| JsonParts::of(it).ok());
    let parts = (inner.filter(|it| RELATIONAL.recognizes(Outline::Json(it)))).unwrap_or(parts);
    Event::of_json(of(Outline::Json(&parts)), parts, headers)
}

/// The source of an envelope in JSON, with or without Connect's schema. It decodes no row.
pub fn source_in_json(parts: JsonParts<'_>) -> Option<Source> {
    let payload = (parts.connect().map(|it| it.1)).or(parts.wrapped());
    let parts = payload.map_or(Ok(parts), JsonParts::of).ok()?;
    let dialect = match Outline::Json(&parts) {
        envelope if envelope.has_op_and_source() => RELATIONAL,
        other => recognized(other)?,
    };
    let no_headers = HeaderList::default();
    Some(Event::of_json(dialect, parts, no_headers.view()).source())
}
