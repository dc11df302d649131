//! The columns that a query returns, learnt without running it.

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::{Catalog, Column, Index, Table, model::plain_alias};
use crate::{
    server::{Server, UnfitQuery, scalar},
    sql::{
        Collation, ColumnDef, ColumnName, Expression, Params, SqlType, names_in_plain_query, quote,
        read::computed_column,
    },
};

/// A row of `sp_describe_first_result_set`.
#[derive(Deserialize)]
struct Described {
    is_hidden: bool,
    column_ordinal: i64,
    name: Option<String>,
    is_nullable: bool,
    system_type_name: Option<String>,
    user_type_name: Option<String>,
    max_length: Option<i64>,
    precision: Option<u8>,
    scale: Option<u8>,
    collation_name: Option<String>,
}

pub async fn describe(server: &Server, query: &str) -> Result<Vec<Column>> {
    let mut connection = server.connect().await?;
    let dialect = connection.dialect();
    let mut params = Params::default();
    let text = format!("EXEC sp_describe_first_result_set {}", params.bind(query));
    let rows: Vec<Described> = connection.records(params.finish(text)).await.context(UnfitQuery::Refused)?;
    ensure!(!rows.is_empty(), UnfitQuery::NoColumns);

    let mut columns: Vec<Column> = Vec::new();
    for row in rows.into_iter().filter(|row| !row.is_hidden) {
        let Some(name) = row.name.filter(|name| !name.is_empty() && name != "?column?") else {
            bail!(UnfitQuery::Unnamed(row.column_ordinal));
        };
        ensure!(!columns.iter().any(|c| c.def.name == name), UnfitQuery::NamedTwice(name));
        // A CLR type has only a user type's name.
        let declared = row.system_type_name.or(row.user_type_name).unwrap_or_default();
        let base = dialect.type_of_expression(declared.split('(').next().unwrap_or_default());
        let precision = row.precision.unwrap_or(0);
        let scale = dialect.scale_of_expression(precision, row.scale.unwrap_or(0));
        let ty = SqlType::from_catalog(base, row.max_length.unwrap_or(-1), precision, scale);
        let collation = row.collation_name.filter(|_| ty.is_text()).and_then(|name| Collation::new(name, 0));
        columns.push(ColumnDef { name: name.into(), ty, collation, nullable: row.is_nullable, identity: false }.into());
    }

    let collations = columns.iter_mut().filter_map(|c| c.def.collation.as_mut()).collect_vec();
    if !collations.is_empty() {
        let mut params = Params::default();
        let pages = collations
            .iter()
            .map(|c| format!("CAST(COLLATIONPROPERTY({}, 'CodePage') AS int)", params.bind(c.name())))
            .join(", ");
        let pages = connection.row(params.finish(format!("SELECT {pages}"))).await?;
        for (collation, page) in collations.into_iter().zip(&pages) {
            collation.code_page = scalar::<Option<u32>>(page)?.unwrap_or(0);
        }
    }
    Ok(columns)
}

impl Table {
    /// Gives the `wanted` columns of a view the types that a read returns. The catalog has those
    /// of the day when the view was last refreshed.
    pub async fn refresh_view(&mut self, server: &Server, wanted: impl Fn(&str) -> bool) -> Result<()> {
        let is_copyable = |c: &&mut Column| wanted(&c.def.name) && !matches!(c.def.ty, SqlType::Unsupported(_));
        let columns = self.columns.iter_mut().filter(is_copyable).collect_vec();
        if columns.is_empty() {
            return Ok(());
        }
        let query =
            format!("SELECT {} FROM {}", columns.iter().map(|c| quote(&c.def.name)).join(", "), self.name.quoted());
        for (column, Column { def: actual, .. }) in columns.into_iter().zip(describe(server, &query).await?) {
            column.def.nullable |= actual.nullable;
            (column.def.ty, column.def.collation) = (actual.ty, actual.collation);
        }
        Ok(())
    }

    /// Puts expressions in the place of the columns of their names, or after the others. The source tells their types.
    pub async fn compute(
        &mut self,
        server: &Server,
        expressions: impl Iterator<Item = &(ColumnName, Expression)>,
    ) -> Result<()> {
        let list = expressions.map(|(name, text)| computed_column(name, &text.0)).join(", ");
        let query = format!("SELECT {list} FROM {}", self.name.quoted());
        let described = describe(server, &query).await?;
        let masked = self.columns.iter().any(|c| c.masked);
        for Column { def, .. } in described {
            // Whether an expression can be NULL depends on settings, and a key is checked anyway.
            let mut computed = Column { masked, ..ColumnDef { ty: def.ty.stored(), nullable: true, ..def }.into() };
            match self.columns.iter_mut().find(|c| c.def.name == computed.def.name) {
                Some(plain) => {
                    (computed.id, computed.def.name) = (plain.id, plain.def.name.clone());
                    let alias = plain_alias(plain.id);
                    if plain.def.ty.is_moment() || plain.def.ty == SqlType::RowVersion {
                        self.plain_columns.push(ColumnDef { name: alias.clone(), ..plain.def.clone() });
                    }
                    // An index is on the plain values, and says nothing of the computed ones. The spelling
                    // counts, since a case-sensitive source can have both `a` and `A`.
                    let indexed = self.indexes.iter_mut().flat_map(|index| &mut index.columns);
                    indexed
                        .filter(|name| name.as_str() == plain.def.name.as_str())
                        .for_each(|name| *name = alias.clone());
                    *plain = computed;
                }
                None => self.columns.push(computed),
            }
        }
        Ok(())
    }
}

/// Returns the indexes on which a read of a view can seek. They are those of its tables, if the
/// view is plain. Under an aggregate or `ROW_NUMBER()`, every page would compute the whole view.
pub async fn indexes_of_view(server: &Server, catalog: &Catalog, view: &Table) -> Result<Vec<Index>> {
    let definition: Option<String> =
        server.connect().await?.value(format!("SELECT OBJECT_DEFINITION({})", view.id)).await?;
    let names = definition.as_deref().and_then(names_in_plain_query).unwrap_or_default();
    let is_named = |table: &&Table| table.id != view.id && names.contains(&table.name.name.to_lowercase());
    let tables = catalog.tables.iter().filter(is_named).collect_vec();
    let indexes = tables.iter().flat_map(|table| &table.indexes).filter(|_| tables.iter().all(|table| !table.is_view));
    // A join can repeat a row, so no index is unique in the view.
    Ok(indexes.map(|index| Index { unique: false, primary: false, constraint: None, ..index.clone() }).collect())
}
