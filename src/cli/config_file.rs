//! The TOML file named by `--config`. Its keys become the flags' defaults, which gives them the
//! lowest rank and the same parsers.

use std::error::Error;
use std::path::Path;

use anyhow::{Context, bail};
use clap::{Arg, Args, Command};
use toml::{Table, Value};

use super::settings::Settings;

/// Applies the file to `command` and its subcommands, or reports every mistake in it.
pub fn apply(command: Command, path: &Path) -> anyhow::Result<Command> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let defaults = parse(&text).with_context(|| path.display().to_string())?;
    Ok(with_defaults(command, &defaults))
}

fn with_defaults(command: Command, defaults: &[(String, String)]) -> Command {
    command
        .mut_subcommands(|subcommand| with_defaults(subcommand, defaults))
        .mut_args(|arg| {
            match defaults
                .iter()
                .find(|(flag, _)| arg.get_long() == Some(flag))
            {
                Some((_, value)) => arg
                    .required(false)
                    .hide_default_value(true)
                    .default_value(value.clone()),
                None => arg,
            }
        })
}

/// Returns each flag's name with its value.
fn parse(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    parse_checking(text, |_| true)
}

/// Only a value whose flag `is_checked` goes through that flag's parser.
pub fn parse_checking(
    text: &str,
    is_checked: impl Fn(&Arg) -> bool,
) -> anyhow::Result<Vec<(String, String)>> {
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        // Not the error's own display, which quotes the line and so perhaps a password.
        let line = error.span().map_or(1, |span| {
            text.bytes()
                .take(span.start)
                .filter(|byte| *byte == b'\n')
                .count()
                + 1
        });
        anyhow::anyhow!("line {line}: {}", error.message())
    })?;
    let known = Settings::augment_args(Command::new("headgate"));
    let flags = || {
        known
            .get_arguments()
            .filter_map(|arg| Some((arg.get_long()?, arg)))
    };
    let (mut defaults, mut mistakes) = (Vec::<(String, String)>::new(), Vec::new());
    for (key, value) in &table {
        let name = key.to_ascii_lowercase().replace('_', "-");
        let checked = match flags().find(|(flag, _)| *flag == name) {
            Some(_) if defaults.iter().any(|(flag, _)| *flag == name) => {
                Err("it is set twice".to_owned())
            }
            Some((_, arg)) if !is_checked(arg) => as_text(value),
            Some((_, arg)) => as_text(value).and_then(|text| check(arg, text)),
            None => {
                let nearest = flags()
                    .map(|(flag, _)| flag)
                    .min_by_key(|flag| strsim::damerau_levenshtein(flag, &name));
                Err(format!(
                    "there is no such setting; the nearest is `{}`",
                    nearest.unwrap_or_default()
                ))
            }
        };
        match checked {
            Ok(text) => defaults.push((name, text)),
            Err(cause) => mistakes.push(format!("`{}`: {cause}", key.escape_debug())),
        }
    }
    if !mistakes.is_empty() {
        bail!(mistakes.join("\n"));
    }
    Ok(defaults)
}

fn as_text(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(switch) => Ok(switch.to_string()),
        Value::Array(items) => Ok(items
            .iter()
            .map(as_text)
            .collect::<Result<Vec<_>, _>>()?
            .join(",")),
        other => Err(format!("expected a string, not a {}", other.type_str())),
    }
}

fn check(arg: &Arg, text: String) -> Result<String, String> {
    let flag = format!("--{}={text}", arg.get_long().unwrap_or_default());
    let alone = Command::new("headgate")
        .no_binary_name(true)
        .arg(arg.clone().env(None).required(false));
    alone
        .try_get_matches_from([flag])
        .map(|_| text)
        .map_err(|error| match error.source() {
            Some(cause) => cause.to_string(),
            None => error
                .to_string()
                .trim_start_matches("error: ")
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim()
                .to_owned(),
        })
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    fn settings(file: &str, flags: &[&str]) -> Settings {
        let command = with_defaults(
            Settings::augment_args(Command::new("run").no_binary_name(true)),
            &parse(file).unwrap(),
        );
        Settings::from_arg_matches(&command.get_matches_from(flags)).unwrap()
    }

    #[test]
    fn a_flag_outranks_the_file_and_the_file_a_default() {
        let file =
            "kafka = [\"a:1\", \"b:2\"]\nmemory-budget = \"64MiB\"\nmax-message-bytes = 5000";
        let settings = settings(file, &["--max-message-bytes", "9000"]);
        assert_eq!(settings.target.kafka, ["a:1", "b:2"]);
        assert_eq!(
            (settings.memory_budget, settings.sizes.max_message_bytes),
            (64 << 20, Some(9000))
        );
    }

    #[test]
    fn a_setting_counts_as_given_even_with_its_default_value() {
        let is_given = |file, flags| settings(file, flags).target.dead_letter_topic.is_given;
        let (kafka, default) = ("kafka = \"a:1\"", "headgate.dead-letters");
        assert!(!is_given(kafka, &[]));
        let flags = ["--dead-letter-topic", default];
        assert!(is_given(kafka, &flags));
        let file = format!("{kafka}\ndead-letter-topic = \"{default}\"");
        assert!(settings(&file, &[]).target.dead_letter_topic.is_given);
    }

    #[test]
    fn a_file_from_another_editor_reads_the_same() {
        let settings = settings(
            "\u{feff}Kafka = \"a:1, b:2\"\r\n\r\nMEMORY_BUDGET = \"64 mib\"\r\n",
            &[],
        );
        assert_eq!(
            (settings.target.kafka, settings.memory_budget),
            (vec!["a:1".to_owned(), "b:2".to_owned()], 64 << 20)
        );
    }

    #[test]
    fn every_mistake_is_reported_with_its_key_and_no_password() {
        let file = "kafak = \"a:1\"\nmemory-budget = \"1MiB\"\nregistry = \"ftp://me:secret@host\"";
        assert_eq!(
            parse(file).unwrap_err().to_string(),
            "`kafak`: there is no such setting; the nearest is `kafka`\n\
             `memory-budget`: must be between 32.0 MiB and 64.0 GiB\n\
             `registry`: --registry expects one http or https URL, such as http://registry:8081"
        );
    }
}
