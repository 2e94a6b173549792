//! The files that people write.

use serde_json::Value;

use super::{assert_printable, saved_on_windows, split, text};
use crate::format::export::ExportFile;
use crate::format::kcat::DumpedRecord;
use crate::policy::Policies;

/// Policy files. Each mistake is one printable line, and a BOM or CRLF changes nothing.
pub fn policy(input: &[u8]) -> bool {
    let schemas = [("example.customers.json".to_owned(), "{}".to_owned())];
    let parse = |save: fn(String) -> String| {
        let files = split(input).into_iter().enumerate();
        let files: Vec<_> = files
            .map(|(at, it)| (format!("{at}.toml"), save(text(it))))
            .collect();
        Policies::parse_with_schemas(&files, &schemas, &["headgate.state"])
    };
    let parsed = parse(|text| text);
    for mistake in parsed.as_ref().err().iter().flat_map(|it| it.mistakes()) {
        assert_printable(&mistake.to_string());
    }
    let Ok(policies) = parsed else { return false };
    assert!(policies.governing("headgate.state").is_none());
    let on_windows = parse(|text| saved_on_windows(&text));
    let topic = "shop.public.orders";
    assert_eq!(
        on_windows.unwrap().governing(topic),
        policies.governing(topic)
    );
    true
}

/// A file of corrections. Its error is one printable line, and it cannot forge a header.
pub fn corrections(input: &[u8]) -> bool {
    let read = ExportFile::read(input).inspect_err(|it| assert_printable(&it.to_string()));
    let Ok(file) = read else { return false };
    for (name, _) in file
        .records
        .iter()
        .flat_map(|it| it.content.headers.view().iter())
    {
        assert!(!name.starts_with(b"headgate.") || name.starts_with(b"headgate.client."));
    }
    true
}

/// A line of an event dump, against serde_json.
pub fn dump(line: &[u8]) -> bool {
    let parsed = DumpedRecord::parse(line).inspect_err(|it| assert_printable(&format!("{it:#}")));
    let Ok(record) = parsed else { return false };
    if let Ok(Value::Object(theirs)) = serde_json::from_slice(line) {
        let member = |name| theirs.get(name).and_then(Value::as_str);
        assert_eq!(record.topic.as_deref(), member("topic"));
        if let Some(key) = member("key").filter(|_| !theirs.contains_key("key_base64")) {
            assert_eq!(record.content.key.as_deref(), Some(key.as_bytes()));
        }
    }
    true
}
