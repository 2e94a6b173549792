//! Parses a flag's URL without quoting it in the error, since it can hold a password.

use reqwest::Url;

pub fn parse_http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok();
    url.filter(|url| ["http", "https"].contains(&url.scheme()))
}

#[derive(Clone)]
pub struct HttpUrl;

impl clap::builder::TypedValueParser for HttpUrl {
    type Value = Url;

    fn parse_ref(
        &self,
        _: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<Url, clap::Error> {
        let url = value.to_str().and_then(parse_http_url);
        url.ok_or_else(|| {
            let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
            let example = match flag {
                "registry" => "http://registry:8081",
                _ => "https://login.example.com/oauth2/token",
            };
            let message = format!("--{flag} expects one http or https URL, such as {example}\n");
            clap::Error::raw(clap::error::ErrorKind::ValueValidation, message)
        })
    }
}
