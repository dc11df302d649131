//! Reads the results of our own queries into typed values. A field of an unexpected type is an error.

use serde::{
    Deserializer,
    de::{DeserializeOwned, Error as _, IntoDeserializer, Visitor, value},
};

use super::Error;
use crate::sql::{Literal, Row, Value};

/// One result of a request.
#[derive(Debug, Default)]
pub struct ResultSet {
    /// The names of the columns, in lower case.
    pub(super) columns: Vec<String>,
    pub rows: Vec<Row>,
}

impl ResultSet {
    /// Reads each row into a struct whose fields are named like the columns, in lower case.
    pub fn records<T: DeserializeOwned>(&self) -> Result<Vec<T>, Error> {
        self.rows.iter().map(|row| self.record(row)).collect()
    }

    pub fn record<T: DeserializeOwned>(&self, row: &Row) -> Result<T, Error> {
        let fields = self.columns.iter().zip(row).map(|(name, value)| (name.as_str(), Field { name, value }));
        T::deserialize(value::MapDeserializer::new(fields)).map_err(unexpected)
    }
}

/// Reads a single value, such as a count.
pub fn scalar<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(Field { name: "a value", value }).map_err(unexpected)
}

fn unexpected(error: value::Error) -> Error {
    Error::Driver(error.to_string())
}

/// One value of a row, as serde reads it. Servers differ in the exact types of their catalog columns, so any whole
/// number can be read as an integer, and any integer as a `bool`.
struct Field<'a> {
    name: &'a str,
    value: &'a Value,
}

impl<'de> Deserializer<'de> for Field<'_> {
    type Error = value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        let read: Result<_, Self::Error> = match (self.value, Literal::from(self.value)) {
            (Value::Numeric(Some(n)), _) if n.dec_part() == 0 && i64::try_from(n.int_part()).is_ok() => {
                visitor.visit_i64(n.int_part() as i64)
            }
            (_, Literal::Null) => visitor.visit_unit(),
            (_, Literal::Int(n)) => visitor.visit_i64(n),
            (_, Literal::FloatBits(bits)) => visitor.visit_f64(f64::from_bits(bits)),
            (_, Literal::Text(text)) => visitor.visit_string(text),
            (_, Literal::Bytes(bytes)) => visitor.visit_byte_buf(bytes),
        };
        read.map_err(|why| value::Error::custom(format_args!("{} is not as expected: {why}", self.name)))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_bool(<i64 as serde::Deserialize>::deserialize(self)? != 0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if Literal::from(self.value) == Literal::Null { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_enum(<String as serde::Deserialize>::deserialize(self)?.into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Field<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use tiberius::numeric::Numeric;

    use super::*;

    #[test]
    fn a_value_of_another_type_is_an_error_and_never_zero() {
        assert_eq!(scalar::<i64>(&Value::Numeric(Some(Numeric::new_with_scale(700, 2)))).unwrap(), 7);
        for value in
            [Value::Numeric(Some(Numeric::new_with_scale(75, 1))), Value::String(Some("7".into())), Value::I32(None)]
        {
            assert!(scalar::<i64>(&value).is_err(), "{value:?}");
        }
    }
}
