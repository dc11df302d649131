//! Values: as they travel in rows, and as parameters and stored keys.

use std::fmt;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};
use serde::{Deserialize, Serialize};
use tiberius::{ColumnData, FromSql};

/// One cell in the driver's own form. Rows pass through unconverted, so nothing is rounded.
pub type Value = ColumnData<'static>;
pub type Row = Vec<Value>;

/// About how much memory a row takes.
pub fn row_bytes(row: &Row) -> usize {
    let heap = |value: &Value| match value {
        Value::String(Some(text)) => text.len(),
        Value::Binary(Some(bytes)) => bytes.len(),
        _ => 0,
    };
    size_of_val(row.as_slice()) + row.iter().map(heap).sum::<usize>()
}

/// A value in a form that the server casts back exactly, whatever its language settings.
/// Keys in the control table are stored this way.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Literal {
    Null,
    Int(i64),
    FloatBits(u64),
    Text(String),
    Bytes(#[serde(with = "hex")] Vec<u8>),
}

impl From<&Value> for Literal {
    fn from(value: &Value) -> Self {
        // Adding zero folds -0 into 0, which the server holds equal.
        let float = |n: f64| Self::FloatBits((n + 0.0).to_bits());
        let literal = match value {
            Value::Bit(n) => n.map(|n| Self::Int(n.into())),
            Value::U8(n) => n.map(|n| Self::Int(n.into())),
            Value::I16(n) => n.map(|n| Self::Int(n.into())),
            Value::I32(n) => n.map(|n| Self::Int(n.into())),
            Value::I64(n) => n.map(Self::Int),
            Value::F32(n) => n.map(|n| float(n.into())),
            Value::F64(n) => n.map(float),
            Value::Numeric(n) => n.map(|n| if n.scale() == 0 { n.value().to_string() } else { n.to_string() }.into()),
            Value::String(text) => text.as_deref().map(Self::from),
            Value::Xml(xml) => xml.as_ref().map(|xml| xml.to_string().into()),
            Value::Guid(guid) => guid.map(|guid| guid.to_string().into()),
            Value::Binary(bytes) => bytes.as_deref().map(|bytes| Self::Bytes(bytes.to_vec())),
            Value::Date(_) => decoded::<NaiveDate>(value).map(|day| day.to_string().into()),
            Value::Time(_) => decoded::<NaiveTime>(value).map(|time| seven_digits(time.format("%T%.9f")).into()),
            // The text of a `datetime` may have three decimals at most. The nearest millisecond is enough to tell its
            // tick of 1/300 second.
            Value::DateTime(_) | Value::SmallDateTime(_) => decoded::<NaiveDateTime>(value)
                .map(|at| (at + TimeDelta::microseconds(500)).format("%FT%T%.3f").to_string().into()),
            Value::DateTime2(_) => {
                decoded::<NaiveDateTime>(value).map(|at| seven_digits(at.format("%FT%T%.9f")).into())
            }
            Value::DateTimeOffset(_) => decoded::<DateTime<FixedOffset>>(value)
                .map(|at| format!("{}{}", seven_digits(at.format("%FT%T%.9f")), at.offset()).into()),
        };
        literal.unwrap_or(Self::Null)
    }
}

impl From<Value> for Literal {
    /// A long value is moved, and not copied.
    fn from(value: Value) -> Self {
        match value {
            Value::String(Some(text)) => Self::Text(text.into_owned()),
            Value::Binary(Some(bytes)) => Self::Bytes(bytes.into_owned()),
            other => Self::from(&other),
        }
    }
}

fn decoded<'a, T: FromSql<'a>>(value: &'a Value) -> Option<T> {
    T::from_sql(value).expect("the server sends valid dates and times")
}

/// Cuts a time with nine decimals to the seven that SQL Server has.
fn seven_digits(nine_digits: impl ToString) -> String {
    let mut text = nine_digits.to_string();
    text.truncate(text.len() - 2);
    text
}

impl From<String> for Literal {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Literal {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<i64> for Literal {
    fn from(n: i64) -> Self {
        Self::Int(n)
    }
}

/// The text is exact to the millisecond, which `datetime` and `datetime2` both parse.
impl From<NaiveDateTime> for Literal {
    fn from(at: NaiveDateTime) -> Self {
        Self::Text(at.format("%FT%T%.3f").to_string())
    }
}

impl<T: Into<Literal>> From<Option<T>> for Literal {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Int(n) => write!(f, "{n}"),
            Self::FloatBits(bits) => write!(f, "{}", f64::from_bits(*bits)),
            Self::Text(text) => write!(f, "'{}'", text.escape_debug()),
            Self::Bytes(bytes) => write!(f, "0x{}", hex::encode_upper(bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use tiberius::{numeric::Numeric, time};

    use super::*;

    #[test]
    fn literals_keep_every_digit() {
        let moment = time::DateTime2::new(time::Date::new(0), time::Time::new(9, 7));
        for (value, text) in [
            (Value::Numeric(Some(Numeric::new_with_scale(-5, 2))), "-0.05"),
            (Value::Numeric(Some(Numeric::new_with_scale(-5, 0))), "-5"),
            (Value::DateTime(Some(time::DateTime::new(0, 2))), "1900-01-01T00:00:00.007"),
            (Value::DateTime2(Some(moment)), "0001-01-01T00:00:00.0000009"),
            (Value::DateTimeOffset(Some(time::DateTimeOffset::new(moment, 90))), "0001-01-01T01:30:00.0000009+01:30"),
        ] {
            assert_eq!(Literal::from(&value), Literal::from(text));
        }
    }
}
