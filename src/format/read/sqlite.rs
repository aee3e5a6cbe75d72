//! Opens an SQLite file that nobody vouches for, in memory, and reads its tables.

use std::io::Read;

use foldhash::{HashMap, HashSet};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, MAIN_DB, Row};

use super::{invalid, read_error};
use crate::{Error, Result};

/// SQLite allocates no more at once.
const MAX_BYTES: u64 = 0x7fff_fe00;
/// Where the header has the versions for writing and reading, which are 2 with a write-ahead log.
const VERSIONS: std::ops::Range<usize> = 18..20;

pub(super) fn check_size(bytes: u64) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    let message =
        "the SQLite file is over the limit of 2 GiB; export a part, as with `nsys export --times`";
    Err(invalid(message.into()))
}

pub(super) fn damaged(error: rusqlite::Error) -> Error {
    invalid(format!("damaged SQLite file: {error}"))
}

pub(super) struct Database {
    connection: Connection,
    /// The columns of each plain table. A view, or a column that is computed, can run for ever.
    tables: HashMap<String, HashSet<String>>,
    /// A row takes some bytes, so a table that gives more than this has pages that lead in a circle.
    max_rows: usize,
}

pub(super) fn number(row: &Row, column: usize) -> Option<u64> {
    match row.get_ref(column) {
        Ok(ValueRef::Integer(number)) => number.try_into().ok(),
        _ => None,
    }
}

pub(super) fn text(row: &Row, column: usize) -> Option<String> {
    match row.get_ref(column) {
        Ok(ValueRef::Text(text)) => Some(String::from_utf8_lossy(text).into()),
        _ => None,
    }
}

/// The product of three columns, beginning with this one.
pub(super) fn volume(row: &Row, first: usize) -> Option<u64> {
    (first..first + 3).try_fold(1_u64, |all, at| all.checked_mul(number(row, at)?))
}

impl Database {
    pub fn read(source: &mut dyn Read) -> Result<Self> {
        let mut content = Vec::new();
        let read = source.take(MAX_BYTES + 1).read_to_end(&mut content);
        read.map_err(|error| read_error(&error, content.len() as u64))?;
        check_size(content.len() as u64)?;
        // A database in memory cannot have a log. Its pages are the same without one.
        if let Some(versions @ [2, 2]) = content.get_mut(VERSIONS) {
            versions.fill(1);
        }
        Self::open(&content).map_err(damaged)
    }

    fn open(content: &[u8]) -> rusqlite::Result<Self> {
        let mut connection = Connection::open_in_memory()?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DEFENSIVE, true)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
        connection.deserialize_read_exact(MAIN_DB, content, content.len(), true)?;
        let plain = "SELECT list.name, info.name \
                     FROM pragma_table_list AS list, pragma_table_xinfo(list.name) AS info \
                     WHERE list.type = 'table' AND NOT EXISTS \
                     (SELECT 1 FROM pragma_table_xinfo(list.name) WHERE hidden != 0)";
        let mut tables = HashMap::<String, HashSet<String>>::default();
        let pair = |row: &Row| Ok((row.get(0)?, row.get(1)?));
        for pair in connection.prepare(plain)?.query_map([], pair)? {
            let (table, column) = pair?;
            tables.entry(table).or_default().insert(column);
        }
        Ok(Self {
            connection,
            tables,
            max_rows: content.len() / 4,
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    /// Visits each row of a table, if the file has it. Schemas grow from release to release, so a column
    /// that the table lacks is null.
    pub fn each(
        &self,
        table: &str,
        columns: &str,
        mut visit: impl FnMut(&Row),
    ) -> rusqlite::Result<()> {
        let Some(known) = self.tables.get(table) else {
            return Ok(());
        };
        let columns = columns.split(", ");
        let columns = columns.map(|name| if known.contains(name) { name } else { "NULL" });
        let query = format!(
            "SELECT {} FROM \"{}\" LIMIT {}",
            Vec::from_iter(columns).join(", "),
            table.replace('"', "\"\""),
            self.max_rows
        );
        let mut statement = self.connection.prepare(&query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row);
        }
        Ok(())
    }

    /// The text in the second of two columns, by the number in the first.
    pub fn texts(&self, table: &str, columns: &str) -> rusqlite::Result<HashMap<u64, String>> {
        let mut texts = HashMap::default();
        self.each(table, columns, |row| {
            texts.extend(number(row, 0).zip(text(row, 1)))
        })?;
        Ok(texts)
    }
}
