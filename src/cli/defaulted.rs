//! A flag with a default, which knows whether it was given. One that was not yields to the
//! sidecars' own setting.

use std::ffi::OsStr;

use clap::builder::TypedValueParser;
use clap::parser::ValueSource;
use clap::{Arg, Command, Error};

#[derive(Clone, Debug)]
pub struct Defaulted<T> {
    value: T,
    /// By a flag, a variable or `--config`.
    pub is_given: bool,
}

impl<T> std::ops::Deref for Defaulted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone)]
pub struct DefaultedParser<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for DefaultedParser<P> {
    type Value = Defaulted<P::Value>;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, Error> {
        self.parse_ref_(command, arg, value, ValueSource::CommandLine)
    }

    fn parse_ref_(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
        source: ValueSource,
    ) -> Result<Self::Value, Error> {
        // `config_file` makes its keys hidden defaults.
        let is_in_file = arg.is_some_and(Arg::is_hide_default_value_set);
        Ok(Defaulted {
            value: self.0.parse_ref(command, arg, value)?,
            is_given: source != ValueSource::DefaultValue || is_in_file,
        })
    }
}
