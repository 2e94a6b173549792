use std::fs;

use tempfile::{TempDir, tempdir};

use super::*;

const CREDENTIALS: &str = "\
[default]
aws_access_key_id = default-id
aws_secret_access_key = default/secret+=

[shop]
aws_access_key_id = shop-id
aws_secret_access_key = shop#secret
aws_session_token = shop-token==
";

fn home(credentials: impl AsRef<[u8]>, config: &str) -> TempDir {
    let home = tempdir().unwrap();
    fs::create_dir(home.path().join(".aws")).unwrap();
    fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
    fs::write(home.path().join(".aws/config"), config).unwrap();
    home
}

/// Instance metadata is off, so that no mistake can reach it.
fn variables(home: &TempDir, others: &[(&str, &str)]) -> Variables {
    let own = [
        ("HOME", home.path().to_str().unwrap()),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    own.iter().chain(others).copied().collect()
}

async fn keys(provider: &AwsCredentialProvider) -> String {
    let keys = provider.get_credential().await.unwrap();
    let token = keys.token.as_deref().unwrap_or("-");
    format!("{} {} {token}", keys.key_id, keys.secret_key)
}

async fn keys_of(home: &TempDir, others: &[(&str, &str)]) -> String {
    keys(&variables(home, others).credentials(None).unwrap()).await
}

fn refusal(home: &TempDir, others: &[(&str, &str)]) -> String {
    variables(home, others).client().unwrap_err().to_string()
}

#[tokio::test]
async fn keys_come_from_the_environment_or_else_from_the_profile() {
    let config = "[profile ops]\naws_access_key_id=a\naws_secret_access_key=b\n[profile shop]\naws_access_key_id=old";
    let home = home(CREDENTIALS, config);
    let (shop, default) = (
        "shop-id shop#secret shop-token==",
        "default-id default/secret+= -",
    );
    let outright = [
        ("AWS_PROFILE", "shop"),
        ("AWS_ACCESS_KEY_ID", "id\n"),
        ("AWS_SECRET_ACCESS_KEY", "secret\r\n"),
    ];
    for (given, expected) in [
        (&[][..], default),
        (&[("AWS_PROFILE", ""), ("AWS_ACCESS_KEY_ID", "")], default),
        (&[("AWS_PROFILE", "shop")], shop),
        (&[("AWS_DEFAULT_PROFILE", "shop")], shop),
        (&[("AWS_PROFILE", "ops")], "a b -"),
        (&outright, "id secret -"),
    ] {
        assert_eq!(keys_of(&home, given).await, expected, "{given:?}");
    }
    let other = "[default]\naws_access_key_id=c\naws_secret_access_key=d";
    fs::write(home.path().join("other"), other).unwrap();
    let moved = [("AWS_SHARED_CREDENTIALS_FILE", "~/other")];
    assert_eq!(keys_of(&home, &moved).await, "c d -");
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_same_keys() {
    let utf16 = format!("\u{feff}{CREDENTIALS}");
    for saved in [
        CREDENTIALS.replace('\n', "\r\n").into_bytes(),
        CREDENTIALS.replace('\n', "\r").into_bytes(),
        CREDENTIALS.replace("shop-id", "\"shop-id\"").into_bytes(),
        format!("\u{feff}{CREDENTIALS}").into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CREDENTIALS.replace('\n', " \n\n\t").into_bytes(),
        CREDENTIALS.replace('\n', " # new\n; old\n").into_bytes(),
        CREDENTIALS.replace("aws_", "AWS_").into_bytes(),
        CREDENTIALS.replace(" = ", "=").trim_end().into(),
        [b"# caf\xe9\n", CREDENTIALS.as_bytes()].concat(),
    ] {
        let found = keys_of(&home(&saved, ""), &[("AWS_PROFILE", "shop")]).await;
        assert_eq!(found, "shop-id shop#secret shop-token==");
    }
}

#[tokio::test]
async fn renewed_keys_are_used_with_no_restart() {
    let home = home(CREDENTIALS, "");
    let provider = variables(&home, &[]).credentials(None).unwrap();
    assert!(keys(&provider).await.starts_with("default-id "));
    let file = home.path().join(".aws/credentials");
    fs::write(&file, CREDENTIALS.replace("default-id", "new-id")).unwrap();
    assert!(keys(&provider).await.starts_with("new-id "));
    fs::remove_file(file).unwrap();
    let gone = provider.get_credential().await.unwrap_err();
    assert!(gone.to_string().contains("profile `default` needs both"));
}

#[test]
fn a_profile_that_cannot_be_used_is_refused_with_its_cause() {
    for (settings, cause) in [
        ("sso_session = work", "uses SSO (`sso_session`)"),
        ("sso_start_url = x", "uses SSO (`sso_start_url`)"),
        ("credential_process = vault", "`credential_process`"),
        ("role_arn = r\nsource_profile = shop", "an assumed role"),
        (
            "role_arn = r\naws_access_key_id = a\naws_secret_access_key = b",
            "an assumed role",
        ),
        ("web_identity_token_file = t", "no `role_arn`"),
        ("aws_access_key_id = a", "needs both"),
    ] {
        for (header, given) in [("profile p", &[("AWS_PROFILE", "p")][..]), ("default", &[])] {
            let said = refusal(&home("", &format!("[{header}]\n{settings}")), given);
            assert!(said.contains(cause), "{said}");
        }
    }
}

#[test]
fn no_other_source_stands_in_for_one_that_was_named() {
    let home = home("", "[default]\nregion = a\n[profile bare]\nregion = b");
    for (given, cause) in [
        (("AWS_PROFILE", "typo"), "`typo` is in neither"),
        (("AWS_PROFILE", "bare"), "`bare` needs both"),
        (("AWS_SHARED_CREDENTIALS_FILE", "~/typo"), "needs both"),
        (("AWS_ACCESS_KEY_ID", "a"), "AWS_SECRET_ACCESS_KEY is not"),
        (("AWS_SECRET_ACCESS_KEY", "a"), "AWS_ACCESS_KEY_ID is not"),
        (("AWS_WEB_IDENTITY_TOKEN_FILE", "t"), "AWS_ROLE_ARN is not"),
        (
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "u"),
            "TOKEN_FILE is not",
        ),
        (("AWS_SESSION_TOKEN", "a\nb"), "AWS_SESSION_TOKEN holds"),
        (("AWS_REGION", "a"), "there are no AWS credentials"),
    ] {
        let said = refusal(&home, &[given]);
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_broken_file_is_refused_without_showing_its_secrets() {
    for (text, cause) in [
        ("[default]\n\nhunter2".into(), "line 3 is neither"),
        ("key = hunter2".into(), "line 1 is neither"),
        ("[default]\nkey = hunter2\0".into(), "line 2 is neither"),
        ("#".repeat(5 << 20), "limit of 4 MiB"),
    ] {
        let said = refusal(&home(text, ""), &[]);
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_profile_gives_the_settings_that_the_environment_does_not() {
    let config = "\
[default]
s3 =
  region = nested
region = eu-west-1
endpoint_url = http://all
[profile shop]
endpoint_url = http://all
services = local
[services local]
s3 =
  endpoint_url = http://s3
[profile pod]
web_identity_token_file = /token
role_arn = role
";
    let home = home(CREDENTIALS, config);
    for (given, key, expected) in [
        (("AWS_PROFILE", "default"), Key::Region, "eu-west-1"),
        (("AWS_REGION", "a"), Key::Region, "a"),
        (("AWS_DEFAULT_REGION", "b"), Key::Region, "b"),
        (("AWS_PROFILE", "default"), Key::Endpoint, "http://all"),
        (("AWS_PROFILE", "shop"), Key::Endpoint, "http://s3"),
        (("AWS_ENDPOINT", "http://own"), Key::Endpoint, "http://own"),
        (("AWS_PROFILE", "pod"), Key::WebIdentityTokenFile, "/token"),
        (("AWS_PROFILE", "pod"), Key::RoleArn, "role"),
    ] {
        let client = variables(&home, &[given]).client().unwrap();
        assert_eq!(client.get_config_value(&key).unwrap(), expected);
    }
    let region = variables(&home, &[]).region().unwrap();
    assert_eq!(region.unwrap(), "eu-west-1");
}
