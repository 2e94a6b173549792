use super::*;

const OPERATOR: &str = "the-operators-token";
const READER: &str = "the-read-only-token";

fn tokens(operators: &str, readers: &str) -> Tokens {
    Tokens {
        operators: Token::list(operators).unwrap_or_default(),
        readers: Token::list(readers).unwrap_or_default(),
        ..Tokens::default()
    }
}

fn caller(tokens: &Tokens, peer: &str, headers: &[(&'static str, &str)]) -> Option<Caller> {
    let parsed = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
    let headers = headers.iter().map(parsed).collect();
    (tokens.caller(&Method::GET, &headers, peer.parse().unwrap())).ok()
}

#[test]
fn only_a_whole_token_gives_its_role() {
    let tokens = tokens(&format!("{OPERATOR}\r\n"), READER);
    let role = |given: &str| caller(&tokens, "::1", &[("authorization", given)]).map(|it| it.role);
    assert_eq!(role(&format!("Bearer {OPERATOR}")), Some(Role::Operator));
    assert_eq!(role(&format!("bearer {READER}")), Some(Role::ReadOnly));
    for wrong in [
        "",
        "Bearer ",
        "Bearer the-operators",
        OPERATOR,
        "Basic the-operators-token",
    ] {
        assert_eq!(role(wrong), None, "{wrong}");
    }
}

#[test]
fn a_read_only_token_alone_leaves_nobody_an_operator() {
    assert!(caller(&tokens("", READER), "::1", &[]).is_none());
}

#[test]
fn only_a_trusted_proxy_names_a_user() {
    let tokens = Tokens {
        proxies: vec!["10.0.0.0/24".parse().unwrap()],
        user_header: Some(HeaderName::from_static("x-user")),
        ..Tokens::default()
    };
    let name = |peer, headers: &[_]| caller(&tokens, peer, headers).map(|it| it.name);
    let ada = [
        ("x-user", "ada"),
        ("from", "bo"),
        ("authorization", "Bearer the-proxys"),
    ];
    assert_eq!(
        name("10.0.0.7", &ada).unwrap(),
        "ada (10.0.0.7, verified by proxy)"
    );
    assert_eq!(name("10.0.1.7", &ada), None);
    assert_eq!(name("10.0.0.7", &[("x-user", "")]), None);
    assert_eq!(
        name("10.0.0.7", &[("x-user", "bo"), ("x-user", "ada")]),
        None
    );
}

#[test]
fn a_token_file_reads_the_same_however_it_was_typed() {
    let names = |text: &str| {
        let all = Token::list(text).unwrap();
        assert!(all[0].is(&tokens::hash(OPERATOR)), "{text}");
        Vec::from_iter(all.into_iter().filter_map(|it| it.name))
    };
    for text in [
        format!("ada {OPERATOR}\nbo {READER}"),
        format!("# Ours\rada {OPERATOR}\rbo {READER}\r"),
        format!("\u{feff}# Ours\r\n\r\n  ada\t{OPERATOR} \r\nbo\u{a0}{READER}\r\n"),
        format!("ada: {OPERATOR} # rotated-in-the-new-year\nbo = {READER}\n"),
    ] {
        assert_eq!(names(&text), ["ada", "bo"]);
    }
    assert!(names(&format!("# Shared\n{OPERATOR}\n")).is_empty());
    assert!(Token::list("#a-token-of-an-earlier-release\n").is_ok());
}

#[test]
fn a_mistake_in_a_token_file_is_told_by_its_line_and_shows_no_token() {
    let hex = "0123456789abcdef0123456789abcdef";
    for (second, why) in [
        (format!("bo:{hex}"), "needs a name"),
        (
            format!("{hex} bo@a-long-name.example"),
            "write the name first",
        ),
        (format!("Bo Brown {hex}"), "neither has spaces"),
        (format!("bo \"{hex}\""), "without quotes"),
        (format!("bo {OPERATOR}"), "also on line 1"),
        (format!("bo@a-long-name.example #{hex}"), "begins a comment"),
        ("bo short".into(), "at least 16"),
    ] {
        let mistake = Token::list(&format!("ada {OPERATOR}\n{second}"))
            .err()
            .unwrap();
        assert!(
            mistake.starts_with("line 2: ") && mistake.contains(why),
            "{mistake}"
        );
        assert!(!mistake.contains(hex) && !mistake.contains(OPERATOR));
    }
}
