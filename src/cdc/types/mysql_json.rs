//! MySQL's JSON, which is the server's text in a snapshot and the connector's own from the binlog.
//! The two write some doubles, dates and binary values differently.

use std::borrow::Cow;

use crate::schema::json::Cursor;

/// The most digits that a double has after its point.
const MAX_DOUBLE_SCALE: usize = 1074;

/// The same text for both. A document that is too large to parse is compared as that text.
pub fn normalise(json: String) -> String {
    let (mut normal, mut rest) = (String::with_capacity(json.len()), &json[..]);
    while let Some(start) = rest.find(|it: char| it == '"' || it.is_ascii_digit()) {
        normal.extend(rest[..start].split_ascii_whitespace());
        let Some(token) = Cursor::new(&rest.as_bytes()[start..]).value() else {
            return json;
        };
        let (token, after) = rest[start..].split_at(token.len());
        match token.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
            Some(text) => normal.extend(["\"", &string(text).unwrap_or(text.into()), "\""]),
            None => {
                normal += double(token)
                    .as_deref()
                    .unwrap_or(token.strip_suffix(".0").unwrap_or(token))
            }
        }
        rest = after;
    }
    normal.extend(rest.split_ascii_whitespace());
    normal
}

/// The server writes a double's shortest digits, and the connector may write all that it has.
fn double(token: &str) -> Option<String> {
    let has_exponent = token.contains(['e', 'E']);
    let may_be_spelt_out = token.len() > 17 && token.contains('.') && token.ends_with('5');
    let number: f64 = (has_exponent || may_be_spelt_out).then(|| token.parse().ok())??;
    // Any other long number is a `DECIMAL`, whose every digit counts.
    if !has_exponent && format!("{number:.MAX_DOUBLE_SCALE$}").trim_end_matches('0') != token {
        return None;
    }
    Some(match number.fract() == 0.0 {
        true => format!("{number:.0}"),
        false => number.to_string(),
    })
}

/// The server writes six digits after a time's seconds, and the type before a binary value.
fn string(text: &str) -> Option<Cow<'_, str>> {
    if let Some(typed) = text.strip_prefix("base64:type") {
        return Some(typed.split_once(':')?.1.replace("\\n", "").into());
    }
    let (clock, fraction) = (text.len() <= 26).then(|| text.rsplit_once('.'))??;
    let is_clock = matches!(clock.as_bytes(), [.., b':', _, _, b':', _, _])
        && clock
            .bytes()
            .all(|it| it.is_ascii_digit() || b"-: ".contains(&it))
        && fraction.bytes().all(|it| it.is_ascii_digit());
    is_clock.then(|| text.trim_end_matches('0').trim_end_matches('.').into())
}
