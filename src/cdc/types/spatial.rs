//! Geometries, which compare by their well-known binary (WKB) and SRID, and PostgreSQL's own
//! shapes, which compare by their coordinates.

use base64::prelude::*;

use super::family::Shape;
use super::notation;
use crate::schema::Datum;

/// In the type of PostGIS's extended WKB, it says that an SRID follows.
const HAS_SRID: u32 = 0x2000_0000;
/// The byte order and the type.
const HEADER_BYTES: usize = 5;

fn structure<const N: usize>(fields: [(&str, Datum); N]) -> Datum {
    Datum::Struct(fields.map(|(name, value)| (name.to_owned(), value)).into())
}

fn with_srid(wkb: Vec<u8>, srid: i128) -> Datum {
    structure([("wkb", Datum::Bytes(wkb)), ("srid", Datum::Integer(srid))])
}

pub fn read_mysql(bytes: &[u8]) -> Option<Datum> {
    let (srid, wkb) = bytes.split_first_chunk()?;
    Some(with_srid(wkb.into(), i32::from_le_bytes(*srid).into()))
}

pub fn read_postgis(digits: &[u8]) -> Option<Datum> {
    Some(structure([(
        "wkb",
        Datum::Bytes(hex::decode(digits).ok()?),
    )]))
}

fn wkb(value: &Datum) -> Option<Vec<u8>> {
    match value.field("wkb")? {
        Datum::Bytes(bytes) => Some(bytes.clone()),
        Datum::Text(text) => BASE64_STANDARD.decode(text).ok(),
        _ => None,
    }
}

fn srid(value: &Datum) -> i128 {
    match value.field("srid") {
        Some(Datum::Integer(srid)) => *srid,
        _ => 0,
    }
}

/// Moves the SRID out of extended WKB, so that PostGIS's and MySQL's geometries are alike.
pub fn geometry(value: &Datum) -> Option<Datum> {
    let (mut wkb, mut srid) = (wkb(value)?, srid(value));
    if let [1, a, b, c, d, e, f, g, h, ..] = wkb[..]
        && let kind = u32::from_le_bytes([a, b, c, d])
        && kind & HAS_SRID != 0
    {
        if srid == 0 {
            srid = i32::from_le_bytes([e, f, g, h]).into();
        }
        wkb.splice(1..HEADER_BYTES + 4, (kind & !HAS_SRID).to_le_bytes());
    }
    Some(with_srid(wkb, srid))
}

/// The doubles of a WKB, after its header and `counts` counts of rings and points.
fn coordinates(value: &Datum, counts: usize) -> Option<Vec<f64>> {
    let wkb = wkb(value)?;
    let (doubles, []) = wkb.get(HEADER_BYTES + 4 * counts..)?.as_chunks() else {
        return None;
    };
    let read = match wkb[0] {
        0 => f64::from_be_bytes,
        _ => f64::from_le_bytes,
    };
    Some(doubles.iter().copied().map(read).collect())
}

fn in_text(text: &str) -> Option<Vec<f64>> {
    notation::numbers(text).map(|it| it.parse().ok()).collect()
}

fn member(value: &Datum, name: &str) -> Option<f64> {
    match value.field(name)? {
        Datum::Double(number) => Some(*number),
        // JSON with no schema has whole numbers, long ones and `NaN` in other forms.
        Datum::Text(text) => text.parse().ok(),
        Datum::Integer(number) => Some(*number as f64),
        Datum::Decimal(number) => number.to_string().parse().ok(),
        _ => None,
    }
}

pub fn point(value: &Datum) -> Option<Datum> {
    let [x, y] = match value {
        Datum::Text(text) => in_text(text)?.try_into().ok()?,
        _ if value.field("x").is_some() => [member(value, "x")?, member(value, "y")?],
        _ => coordinates(&geometry(value)?, 0)?.try_into().ok()?,
    };
    let srid = geometry(value).map_or_else(|| srid(value), |it| srid(&it));
    let [x, y] = [x, y].map(Datum::Double);
    Some(structure([
        ("x", x),
        ("y", y),
        ("srid", Datum::Integer(srid)),
    ]))
}

pub fn circle(value: &Datum) -> Option<Datum> {
    let [x, y, radius] = match value {
        Datum::Text(text) => in_text(text)?.try_into().ok()?,
        _ => {
            let center = value.field("center")?;
            [
                member(center, "x")?,
                member(center, "y")?,
                member(value, "radius")?,
            ]
        }
    }
    .map(Datum::Double);
    Some(structure([("x", x), ("y", y), ("radius", radius)]))
}

pub fn line(value: &Datum) -> Option<Datum> {
    let [a, b, c] = match value {
        Datum::Text(text) => in_text(text)?.try_into().ok()?,
        _ => [
            member(value, "a")?,
            member(value, "b")?,
            member(value, "c")?,
        ],
    }
    .map(Datum::Double);
    Some(structure([("a", a), ("b", b), ("c", c)]))
}

/// Debezium writes a box and a polygon as a closed ring, and the others as a line string.
pub fn shape(shape: Shape, value: &Datum) -> Option<Datum> {
    let is_ring = matches!(shape, Shape::Box | Shape::Polygon);
    let (points, is_closed) = match value {
        Datum::Text(text) => {
            let mut points = in_text(text)?;
            match (shape, &points[..]) {
                (Shape::Box, &[x1, y1, x2, y2]) => {
                    points = vec![x1, y1, x1, y2, x2, y2, x2, y1, x1, y1]
                }
                (Shape::Polygon, &[x, y, .., last_x, last_y]) if (x, y) != (last_x, last_y) => {
                    points.extend([x, y]);
                }
                _ => {}
            }
            (points, text.starts_with('('))
        }
        _ => (
            coordinates(value, 1 + usize::from(is_ring))?,
            is_ring || is_closed_path(value),
        ),
    };
    let points = Datum::Array(points.into_iter().map(Datum::Double).collect());
    Some(structure([
        ("points", points),
        ("closed", Datum::Boolean(is_closed)),
    ]))
}

fn is_closed_path(value: &Datum) -> bool {
    let is = |value: &Datum, word| matches!(value, Datum::Text(text) if text == word);
    match value.field("extensions") {
        Some(Datum::Map(entries)) => entries
            .iter()
            .any(|(key, it)| is(key, "closed") && is(it, "true")),
        other => other
            .and_then(|it| it.field("closed"))
            .is_some_and(|it| is(it, "true")),
    }
}
