//! Each feature at a usual size and at ten times that. Nothing should take more than ten times as long; the target
//! leaves room for caches that the larger size no longer fits.

mod caches;
mod operations;
mod rows;
mod statements;

use anyhow::Result;

use self::rows::Rows;
use crate::Options;
use crate::fixture::Database;
use crate::table::Table;

/// Viewer `n` is a member of team `n`. The order of each size has that many lines.
const TABLES: &str = "
CREATE TABLE blobs AS SELECT id, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, id / 32) n) || '~' AS body
FROM unnest(ARRAY[100000, 1000000]) id;
CREATE TABLE members AS SELECT n AS team, n AS viewer FROM generate_series(0, 9999) n;
ALTER TABLE members ADD PRIMARY KEY (team, viewer);
CREATE TABLE lines AS SELECT size, generate_series(1, size) AS item FROM unnest(ARRAY[90, 900]) size;
ANALYZE";

pub(crate) async fn run(options: &Options, table: &mut Table) -> Result<()> {
    let (database, rows) = (Database::start(options, true).await, &mut Rows::new(options, table));
    database.server.execute(TABLES).await;
    statements::run(&database, rows).await?;
    caches::library(&database, rows).await?;
    caches::server(&database, rows).await?;
    operations::long_log(&database, rows).await?;
    operations::many_tables(&database, rows).await
}
