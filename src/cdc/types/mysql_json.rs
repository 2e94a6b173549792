//! MySQL's JSON, which is the server's text in a snapshot and the connector's own from the binlog.
//! The two write some doubles, dates and binary values differently.

use std::borrow::Cow;

use crate::schema::json::Cursor;

/// The same text for both, apart from what comparing JSON by its content overlooks anyway.
pub fn normalise(json: String) -> String {
    let (mut changed, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(skipped) = json[at..].find(|it: char| it == '"' || it.is_ascii_digit()) {
        let start = at + skipped;
        let Some(token) = Cursor::new(&json.as_bytes()[start..]).value() else {
            return json;
        };
        at = start + token.len();
        let token = &json[start..at];
        let normal = match token.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
            Some(text) => string(text).map(|text| format!("\"{text}\"")),
            None => double(token),
        };
        if let Some(normal) = normal {
            changed += &json[copied..start];
            changed += &normal;
            copied = at;
        }
    }
    match copied {
        0 => json,
        _ => changed + &json[copied..],
    }
}

/// Java before 19 writes some doubles with a digit too many. A longer number is a `DECIMAL`.
fn double(token: &str) -> Option<String> {
    let (digits, exponent) = token.split_once(['e', 'E']).unzip();
    let digits = digits.unwrap_or(token).trim_start_matches(['0', '.']);
    let is_in_doubt = match digits.bytes().filter(u8::is_ascii_digit).count() {
        ..=15 => exponent.is_some(),
        16..=18 => exponent.is_some() || token.contains('.'),
        _ => false,
    };
    let number = is_in_doubt.then(|| token.parse::<f64>().ok())??;
    Some(format!("{number:e}"))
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
