//! Amazon MSK's IAM token: a URL presigned with AWS Signature Version 4, in base64.
//!
//! object_store presigns too, but only for S3, which leaves the payload's hash out.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::token::{Issued, Token, TokenError, TokenSource};
use crate::clock::Time;
use crate::text::printable;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const LIFE_S: i64 = 900;
/// A token dies with the temporary credentials that signed it, and those are renewed only five
/// minutes before they end.
const RENEW_AFTER_MS: i64 = 60_000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub struct MskSigner {
    pub region: String,
    pub credentials: AwsCredentialProvider,
}

impl MskSigner {
    pub fn tokens(self) -> TokenSource {
        let signer = Arc::new(self);
        TokenSource::renewed_by(move || {
            let signer = signer.clone();
            async move {
                let keys = signer.credentials.get_credential().await.map_err(|error| {
                    let cause = printable(&error.to_string(), 500);
                    TokenError(format!("there are no AWS credentials: {cause}"))
                })?;
                Ok(Issued {
                    token: token(&keys, &signer.region, Time::now())?,
                    renew_after_ms: RENEW_AFTER_MS,
                })
            }
        })
    }
}

/// The region in the name of one of MSK's brokers, given as `host:port`.
pub fn region_of_broker(address: &str) -> Option<String> {
    let host = address.rsplit_once(':')?.0.to_ascii_lowercase();
    match Vec::from_iter(host.trim_end_matches('.').split('.'))[..] {
        [.., "kafka" | "kafka-serverless", region, "amazonaws", "com"]
        | [.., "kafka", region, "amazonaws", "com", "cn"] => Some(region.to_owned()),
        _ => None,
    }
}

fn token(keys: &AwsCredential, region: &str, now: Time) -> Result<Token, TokenError> {
    let request = Get {
        host: &format!("kafka.{region}.amazonaws.com"),
        query: &[("Action", "kafka-cluster:Connect")],
        service: "kafka-cluster",
        region,
        life_s: LIFE_S,
    };
    let url = request.presign(keys, now);
    // AWS's own signers add this after signing too.
    let url = format!("{url}&User-Agent=headgate%2F{}", env!("CARGO_PKG_VERSION"));
    let mut token = Token::new(BASE64_URL_SAFE_NO_PAD.encode(url))?;
    token.expires = Some(Time(now.0 + LIFE_S * 1000));
    Ok(token)
}

/// A GET of the path `/`, with no body.
struct Get<'a> {
    host: &'a str,
    query: &'a [(&'a str, &'a str)],
    service: &'a str,
    region: &'a str,
    life_s: i64,
}

impl Get<'_> {
    fn presign(&self, keys: &AwsCredential, now: Time) -> String {
        let time = now.in_whole_seconds().replace(['-', ':'], "");
        let scope_parts = [&time[..8], self.region, self.service, "aws4_request"];
        let scope = scope_parts.join("/");
        let (credential, life) = (format!("{}/{scope}", keys.key_id), self.life_s.to_string());
        let mut query = vec![
            ("X-Amz-Algorithm", ALGORITHM),
            ("X-Amz-Credential", credential.as_str()),
            ("X-Amz-Date", time.as_str()),
            ("X-Amz-Expires", life.as_str()),
            ("X-Amz-SignedHeaders", "host"),
        ];
        query.extend(keys.token.as_deref().map(|it| ("X-Amz-Security-Token", it)));
        query.extend_from_slice(self.query);
        query.sort_unstable();
        let pair = |(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED));
        let query = Vec::from_iter(query.into_iter().map(pair)).join("&");

        let (host, digest) = (self.host, |text: &str| hex::encode(Sha256::digest(text)));
        let canonical = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{}", digest(""));
        let to_sign = format!("{ALGORITHM}\n{time}\n{scope}\n{}", digest(&canonical));
        let secret = format!("AWS4{}", keys.secret_key).into_bytes();
        let key = scope_parts.into_iter().fold(secret, sign);
        let signature = hex::encode(sign(key, &to_sign));
        format!("https://{host}/?{query}&X-Amz-Signature={signature}")
    }
}

fn sign(key: Vec<u8>, text: &str) -> Vec<u8> {
    let mut mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
    mac.update(text.as_bytes());
    mac.finalize().into_bytes().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys, the time and the signature are those of `get-vanilla` in AWS's test suite for
    /// Signature Version 4.
    #[test]
    fn a_url_is_signed_as_in_the_example_that_aws_publishes() {
        let keys = AwsCredential {
            key_id: "AKIDEXAMPLE".into(),
            secret_key: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
            token: None,
        };
        let request = Get {
            host: "example.amazonaws.com",
            query: &[],
            service: "service",
            region: "us-east-1",
            life_s: 3600,
        };
        assert_eq!(
            request.presign(&keys, Time(1_440_938_160_000)),
            "https://example.amazonaws.com/?X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20150830%2Fus-east-1%2Fservice%2Faws4_request\
             &X-Amz-Date=20150830T123600Z&X-Amz-Expires=3600&X-Amz-SignedHeaders=host\
             &X-Amz-Signature=e93c787ed7f371d5c6b165c1b38ede9550f4dce4144713e844b25b7192d3865d"
        );
    }

    #[test]
    fn a_brokers_name_gives_its_region() {
        for (address, region) in [
            (
                "b-1.shop.ab12cd.c2.kafka.eu-west-1.amazonaws.com:9098",
                Some("eu-west-1"),
            ),
            (
                "boot-ab.c1.kafka-serverless.US-EAST-2.amazonaws.com.:9098",
                Some("us-east-2"),
            ),
            (
                "b-1.a.b.c2.kafka.cn-north-1.amazonaws.com.cn:9098",
                Some("cn-north-1"),
            ),
            ("nlb-1.elb.eu-west-1.amazonaws.com:9098", None),
            ("kafka:9098", None),
        ] {
            assert_eq!(region_of_broker(address).as_deref(), region, "{address}");
        }
    }
}
