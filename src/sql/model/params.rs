//! A request's text and its parameters.

use chrono::{NaiveDate, NaiveDateTime, Timelike};
use tiberius::IntoSql;

use super::{Literal, SqlType, Value, text_literal};

/// The parameters of a statement under construction.
#[derive(Debug, Clone, Default)]
pub struct Params(Vec<Value>);

impl From<Vec<Value>> for Params {
    fn from(values: Vec<Value>) -> Self {
        Self(values)
    }
}

impl Params {
    /// Returns the text that stands for the value.
    pub fn bind(&mut self, value: impl Into<Literal>) -> String {
        self.0.push(match value.into() {
            Literal::Null => return "NULL".to_owned(),
            Literal::Int(n) => Value::I64(Some(n)),
            Literal::FloatBits(bits) => Value::F64(Some(f64::from_bits(bits))),
            Literal::Text(text) => Value::String(Some(text.into())),
            Literal::Bytes(bytes) => Value::Binary(Some(bytes.into())),
        });
        format!("@P{}", self.0.len())
    }

    /// Binds a wall-clock time as a parameter of the column's own type, so that nothing is converted for each row and
    /// the column's index is used. For `datetimeoffset`, the time is taken as UTC.
    pub fn bind_moment(&mut self, at: NaiveDateTime, ty: &SqlType) -> String {
        // An adopted position may lie at either end of the calendar, and a window reaches beyond it.
        let at = within_datetime(at);
        self.0.push(match ty {
            SqlType::Date => at.date().into_sql(),
            SqlType::DateTime | SqlType::SmallDateTime => datetime_value(at),
            SqlType::DateTimeOffset(_) => at.and_utc().fixed_offset().into_sql(),
            _ => at.into_sql(),
        });
        format!("@P{}", self.0.len())
    }

    pub fn finish(self, text: String) -> Statement {
        Statement { text, params: self.0 }
    }
}

/// A `datetime` counts the days since 1900, and ticks of 1/300 second since midnight. The time is rounded to the
/// nearest tick of the same day.
fn datetime_value(at: NaiveDateTime) -> Value {
    const TICKS_IN_A_DAY: u32 = 86_400 * 300;
    let days = (at.date() - NaiveDate::from_yo_opt(1900, 1).expect("a date")).num_days();
    let microseconds = at.nanosecond() / 1_000;
    let ticks = at.num_seconds_from_midnight() * 300 + (microseconds * 3 + 5_000) / 10_000;
    Value::DateTime(Some(tiberius::time::DateTime::new(days as i32, ticks.min(TICKS_IN_A_DAY - 1))))
}

/// The nearest moment that `datetime` can hold.
pub fn within_datetime(at: NaiveDateTime) -> NaiveDateTime {
    let day = |year, day| NaiveDateTime::from(NaiveDate::from_yo_opt(year, day).expect("a date"));
    at.clamp(day(1753, 1), day(9999, 365))
}

/// One request. Without parameters it is sent as a plain batch, so its `#temp` tables,
/// `SET` options and transaction outlive it.
#[derive(Debug, Clone, PartialEq)]
pub struct Statement {
    pub text: String,
    pub params: Vec<Value>,
}

impl Statement {
    /// Writes the statement as a script that people can run, with its parameters declared first.
    pub fn declared(&self) -> String {
        let mut script = String::new();
        for (value, n) in self.params.iter().zip(1_usize..) {
            let ty = match value {
                Value::I64(_) => "bigint",
                Value::F64(_) => "float",
                Value::Binary(_) => "varbinary(8000)",
                Value::Date(_) => "date",
                Value::DateTime(_) => "datetime",
                Value::DateTime2(_) => "datetime2",
                Value::DateTimeOffset(_) => "datetimeoffset",
                _ => "nvarchar(4000)",
            };
            let literal = match Literal::from(value) {
                Literal::Text(text) => text_literal(&text),
                other => other.to_string(),
            };
            script += &format!("DECLARE @P{n} {ty} = {literal};\n");
        }
        script + &self.text
    }
}

impl From<String> for Statement {
    fn from(text: String) -> Self {
        Self { text, params: Vec::new() }
    }
}

impl From<&str> for Statement {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
