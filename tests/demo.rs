//! The demo, as a newcomer runs it: with nothing installed, from any folder.

use std::process::Command;

#[test]
fn the_demo_accounts_for_every_event() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_headgate"));
    let output = demo
        .arg("demo")
        .current_dir(std::env::temp_dir())
        .output()
        .unwrap();
    let (out, err) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    assert!(output.status.success(), "{out}\n{err}");
    for expected in [
        "the change is additive",
        "field-removed",
        "`total`",
        "4 chunks in shop.public.documents",
        r#"{"id":2,"payer_email":"c-4@example.com"} reaches consumers as {"id":2,"payer":"c-4@"#,
        "An operator approves change",
        "What waited goes first",
    ] {
        assert!(out.contains(expected), "no {expected:?} in:\n{out}");
    }
}
