//! Sums that each server computes over a range of rows, so that equal ranges need not be read.

use itertools::Itertools;

use crate::sql::model::{ColumnMapping, Params, Side, Size, SqlType, TableMapping};

/// Random numbers that go into the sums of keys. Each check has its own, so sums that agree by chance in one check are
/// unlikely to agree in the next.
#[derive(Debug, Clone, Copy)]
pub struct Salt {
    factor: i64,
    shift: i64,
}

impl Salt {
    /// Both numbers lie between 2^29 and 2^30.
    pub fn new(random: u64) -> Self {
        let part = |bits: u64| (bits % (1 << 29) + (1 << 29)) as i64;
        Self { factor: part(random), shift: part(random >> 32) }
    }
}

/// A range is summed in up to this many buckets, so that one changed row leaves the others unread.
/// It is a prime, so that every byte of a sequential `uniqueidentifier` counts.
pub const BUCKETS: usize = 251;

/// [`framed`] adds up to this many bytes to a value: one that tells it from NULL, and four for its length.
const FRAME_BYTES: u32 = 5;

/// What the servers sum up.
#[derive(Debug, Clone, Copy)]
pub enum Summing {
    Keys(Salt),
    Rows(RowHash),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowHash {
    Sha256OfBytes,
    /// Babelfish loses digits in casts to bytes, and has the exact text of PostgreSQL instead.
    PostgresText,
}

impl Summing {
    /// Writes a query with a row for each bucket: its number, rows, sum, and bytes in long values. With `most`, the
    /// query sums only that many of the rows of `from`.
    pub(super) fn query(
        self,
        mapping: &TableMapping,
        side: Side,
        most: Option<u64>,
        from: &str,
        params: &mut Params,
    ) -> String {
        let (total, bytes, rows) = match self {
            Self::Rows(hash) => {
                let select = most.map_or_else(|| "SELECT".to_owned(), |rows| format!("SELECT TOP ({rows})"));
                let bucket = self.bucket(mapping, side);
                let long = mapping.columns.iter().filter(|c| c.is_long());
                let bytes = long.map(|c| format!(" + ISNULL(DATALENGTH({}), 0)", c.column(side).in_read())).join("");
                let rows = format!(
                    "{select} {bucket} AS bucket, {} AS hash, CAST(0 AS bigint){bytes} AS bytes {from}",
                    hash.of_row(mapping, side)
                );
                (hash.total(), "SUM(bytes)", rows)
            }
            Self::Keys(salt) => {
                let factor = params.bind(salt.factor);
                let shift = params.bind(salt.shift);
                let numbers = numbers_of_key(mapping, side);
                let names = (0..numbers.len()).map(|i| format!("k{i}")).collect_vec();
                let named = numbers.iter().zip(&names).map(|(number, name)| format!("{number} AS {name}")).join(", ");
                // There is always a TOP, which makes the server compute a hash or a cast only once, for both the bucket
                // and the sum.
                let top = most.unwrap_or(i64::MAX as u64);
                let keys = format!("SELECT TOP ({top}) {named} {from}");
                let bucket = bucket_of(&names);
                let [x, y, z] = scramble(names.into_iter(), &factor, &shift);
                let rows = format!(
                    "SELECT bucket, {y} AS y FROM (SELECT {bucket} AS bucket, {x} AS x FROM ({keys}) AS k) AS a"
                );
                (format!("SUM({z})"), "0", rows)
            }
        };
        format!(
            "SELECT bucket, COUNT_BIG(*) AS row_count, CAST({total} AS nvarchar(40)) AS total, CAST({bytes} AS bigint) AS bytes FROM ({rows}) AS b GROUP BY bucket"
        )
    }

    /// Writes a row's bucket. It depends on the key alone, so a row that changes between two reads stays in its bucket.
    pub(super) fn bucket(self, mapping: &TableMapping, side: Side) -> String {
        if mapping.key.is_empty() {
            return "0".to_owned();
        }
        let numbers = mapping.key_columns().filter_map(|column| numbers_of(column, side)).concat();
        match self {
            // Each row is hashed already, and hashing its key would cost a second hash. So if some of the key's columns
            // are numbers, they alone choose the bucket.
            Self::Rows(_) if !numbers.is_empty() => bucket_of(&numbers),
            _ => bucket_of(&numbers_of_key(mapping, side)),
        }
    }
}

/// Writes a value as whole numbers from which it could be read back, if its type allows that.
fn numbers_of(column: &ColumnMapping, side: Side) -> Option<Vec<String>> {
    let value = column.read(side);
    let half = |start| format!("CAST(SUBSTRING(CAST({value} AS varbinary(16)), {start}, 8) AS bigint)");
    let days = format!("CAST(DATEDIFF(day, CAST('2000-01-01' AS date), {value}) AS bigint)");
    match &column.wire {
        SqlType::Guid => Some(vec![half(1), half(9)]),
        SqlType::Date => Some(vec![days]),
        SqlType::DateTime | SqlType::DateTime2(..=3) => {
            Some(vec![days, format!("CAST(DATEDIFF(millisecond, CAST({value} AS date), {value}) AS bigint)")])
        }
        SqlType::Decimal(..=18, 0) | SqlType::Numeric(..=18, 0) => Some(vec![format!("CAST({value} AS bigint)")]),
        ty if ty.is_integer() => Some(vec![format!("CAST({value} AS bigint)")]),
        _ => None,
    }
}

/// Writes the whole key as whole numbers. The columns that [`numbers_of`] cannot write are hashed together, and 64 bits
/// of that hash stand for them.
fn numbers_of_key(mapping: &TableMapping, side: Side) -> Vec<String> {
    let mut numbers = Vec::new();
    let mut others = Vec::new();
    for column in mapping.key_columns() {
        match numbers_of(column, side) {
            Some(column_numbers) => numbers.extend(column_numbers),
            None => others.push(column),
        }
    }
    if !others.is_empty() {
        numbers.push(format!("CAST(CAST({} AS binary(8)) AS bigint)", hash_of_columns(&others, side)));
    }
    numbers
}

fn bucket_of(numbers: &[String]) -> String {
    format!("ABS(({}) % {BUCKETS})", numbers.iter().map(|number| format!("{number} % {BUCKETS}")).join(" + "))
}

fn hash_of_columns(columns: &[&ColumnMapping], side: Side) -> String {
    // `CONCAT` cuts at 4,000 characters, unless one of its parts is (max).
    let is_short = columns.iter().map(|c| c.wire.key_bytes()).sum::<Option<u32>>().is_some_and(|n| n <= 1700);
    let size = if is_short { Size::Var(4000) } else { Size::Max };
    format!("HASHBYTES('SHA2_256', CONCAT({}, N'|'))", columns.iter().map(|c| c.as_text(side, size)).join(", N'|', "))
}

/// Babelfish sums in a `bigint`. Each hash is taken modulo this number, so that the sum of two million hashes fits.
const POSTGRES_MODULUS: i64 = 1 << 42;

impl RowHash {
    /// Writes the sum of a column `hash`.
    pub(super) fn total(self) -> String {
        match self {
            Self::Sha256OfBytes => "SUM(CAST(hash AS decimal(38, 0)))".to_owned(),
            Self::PostgresText => format!("SUM(hash % {POSTGRES_MODULUS})"),
        }
    }

    /// Returns what a hash adds to the sum that [`Self::total`] writes.
    pub fn term(self, hash: i64) -> i128 {
        i128::from(if self == Self::PostgresText { hash % POSTGRES_MODULUS } else { hash })
    }

    /// Writes a `bigint` hash of all columns. The key is among them, so two rows cannot trade values unseen.
    pub fn of_row(self, mapping: &TableMapping, side: Side) -> String {
        match self {
            Self::Sha256OfBytes => sha256_of_row(mapping, side),
            Self::PostgresText => postgres_hash_of_row(mapping, side),
        }
    }
}

/// Hashes each group of values, and then the hashes, until one hash is left.
fn sha256_of_row(mapping: &TableMapping, side: Side) -> String {
    let hashed = |values: &[String]| format!("HASHBYTES('SHA2_256', {})", values.join(" + "));
    let mut hashes = framed_groups(mapping, side).iter().map(|group| hashed(group)).collect_vec();
    while hashes.len() > 1 {
        hashes = hashes.chunks(100).map(hashed).collect();
    }
    format!("CAST(SUBSTRING({}, 1, 8) AS bigint)", hashes.concat())
}

/// Writes a row's values as bytes, in groups of up to 100. A group stays within 8,000 bytes, since `+` would cut it
/// there, and (max) values are slow.
fn framed_groups(mapping: &TableMapping, side: Side) -> Vec<Vec<String>> {
    let mut groups: Vec<Vec<String>> = Vec::new();
    let mut room = 0;
    for column in &mapping.columns {
        let wire = &column.wire;
        let bytes = FRAME_BYTES + if is_hashed_alone(wire) { 32 } else { wire.hashed_bytes() };
        if bytes > room || groups.last().is_some_and(|group| group.len() == 100) {
            groups.push(Vec::new());
            room = 8000;
        }
        room -= bytes;
        groups.last_mut().expect("one was pushed").push(framed(&column.read(side), wire));
    }
    groups
}

/// A call takes at most 100 arguments, so the columns are hashed in groups. Each group's hash is the seed of the next.
fn postgres_hash_of_row(mapping: &TableMapping, side: Side) -> String {
    let mut hash = "0".to_owned();
    for columns in mapping.columns.chunks(90) {
        // `%L` quotes a value, and tells NULL from any text.
        let pattern = "%L,".repeat(columns.len());
        let list = columns.iter().map(|column| for_postgres(column, side)).join(", ");
        hash = format!("pg_catalog.hashtextextended(pg_catalog.format('{pattern}', {list}) COLLATE \"C\", {hash})");
    }
    hash
}

/// Writes a column as an argument of PostgreSQL's `format`.
fn for_postgres(column: &ColumnMapping, side: Side) -> String {
    use {
        Size::{Max, Var},
        SqlType::{Char, DateTime, NChar},
    };
    let value = column.read(side);
    match (&column.wire, &column.column(side).ty) {
        // Babelfish stores milliseconds, but a `datetime` travels in ticks of 1/300 second. So the ticks are hashed.
        (DateTime, _) => format!("pg_catalog.floor(pg_catalog.date_part('epoch', {value}) * 300 + 0.55)"),
        // Babelfish prints its own text types ten times slower than PostgreSQL's `text`. A column of fixed size gets no
        // cast, which would trim its padding.
        (Char(_) | NChar(_), Char(Var(_) | Max) | NChar(Var(_) | Max)) => format!("CAST({value} AS pg_catalog.text)"),
        _ => value,
    }
}

/// Says whether a value gets a hash of its own, because with its frame it could pass the 8,000 bytes at which `+` cuts.
fn is_hashed_alone(ty: &SqlType) -> bool {
    ty.key_bytes().is_none_or(|bytes| bytes + FRAME_BYTES > 8000)
}

/// Writes a value as bytes from which it could be read back: a byte that tells it from NULL, its length if that varies,
/// and the value itself. A long value is replaced by its hash.
fn framed(value: &str, ty: &SqlType) -> String {
    let bytes = match ty {
        _ if is_hashed_alone(ty) => {
            let size = if ty.key_bytes().is_some() { Size::Var(8000) } else { Size::Max };
            format!("HASHBYTES('SHA2_256', CAST({value} AS {}))", SqlType::Binary(size))
        }
        SqlType::Char(_) | SqlType::NChar(_) | SqlType::Binary(_) | SqlType::Decimal(..) | SqlType::Numeric(..) => {
            let bytes = format!("CAST({value} AS varbinary({}))", ty.hashed_bytes());
            format!("CAST(DATALENGTH({bytes}) AS binary(4)) + {bytes}")
        }
        _ => format!("CAST({value} AS varbinary({}))", ty.hashed_bytes()),
    };
    // `COALESCE` would compute the value twice.
    format!("ISNULL(0x01 + {bytes}, 0x00)")
}

/// A hash of whole numbers in three steps: `x` from the numbers, `y` from `x`, and the result from
/// `y`. Arithmetic costs the source far less than HASHBYTES.
///
/// The factor tears neighbouring keys apart, and the moduli are unrelated. With moduli close to each
/// other the hash would be nearly a polynomial, and keys with equal sums of powers would cancel.
/// Every product stays below 2^63.
fn scramble(numbers: impl Iterator<Item = String>, factor: &str, shift: &str) -> [String; 3] {
    let x = numbers.fold(shift.to_owned(), |x, number| {
        format!("({x} * {shift} + {number} % (1500000000 + {shift}) * {factor}) % 2147483647")
    });
    [x, "x * x % 1779033703".to_owned(), "y * y % 1359893119".to_owned()]
}

#[cfg(test)]
mod tests {
    use sqlparser::{
        ast::{BinaryOperator, Expr},
        dialect::MsSqlDialect,
        parser::Parser,
    };

    use super::*;

    /// The values of `k`, `factor`, `shift`, `x` and `y`.
    type Variables = [i64; 5];

    /// Turns the SQL into a function, so that the test judges what the server is sent.
    fn compile(expr: Expr) -> Box<dyn Fn(&Variables) -> i64> {
        match expr {
            Expr::Nested(inner) => compile(*inner),
            Expr::Identifier(name) => {
                let i = ["k", "factor", "shift", "x", "y"].iter().position(|known| *known == name.value).unwrap();
                Box::new(move |variables| variables[i])
            }
            Expr::BinaryOp { left, op, right } => {
                let left = compile(*left);
                let right = compile(*right);
                let op = match op {
                    BinaryOperator::Plus => i64::checked_add,
                    BinaryOperator::Multiply => i64::checked_mul,
                    BinaryOperator::Modulo => i64::checked_rem,
                    other => panic!("{other}"),
                };
                Box::new(move |variables| op(left(variables), right(variables)).expect("no overflow"))
            }
            number => {
                let number = number.to_string().parse().unwrap();
                Box::new(move |_| number)
            }
        }
    }

    #[test]
    fn keys_with_equal_sums_of_powers_cancel_under_no_salt() {
        let parse = |sql: String| Parser::new(&MsSqlDialect {}).try_with_sql(&sql).unwrap().parse_expr().unwrap();
        let [x, y, z] = scramble(["k".to_owned()].into_iter(), "factor", "shift").map(parse).map(compile);
        // The sides of each pair agree in their sums of powers, up to the 1st, 2nd, 3rd, 4th or 5th.
        let pairs: [(&[i64], &[i64]); 6] = [
            (&[1, 4], &[2, 3]),
            (&[i64::MAX, i64::MIN + 1], &[1, -1]),
            (&[101, 105, 106], &[102, 103, 107]),
            (&[0, 4, 7, 11], &[1, 2, 9, 10]),
            (&[0, 4, 8, 16, 17], &[1, 2, 10, 14, 18]),
            (&[0, 5, 6, 16, 17, 22], &[1, 2, 10, 12, 20, 21]),
        ];
        let mut rng = fastrand::Rng::with_seed(14);
        for _ in 0..100_000 {
            let salt = Salt::new(rng.u64(..));
            let hash = |&key: &i64| {
                let mut variables = [key, salt.factor, salt.shift, 0, 0];
                variables[3] = x(&variables);
                variables[4] = y(&variables);
                z(&variables)
            };
            for (gone, new) in pairs {
                assert_ne!(gone.iter().map(hash).sum::<i64>(), new.iter().map(hash).sum::<i64>(), "{gone:?}, {salt:?}");
            }
        }
    }
}
