//! What operators run: a start on a long log, the relay, and the commands on many tables.

use anyhow::Result;
use freshline::{Config, Freshline, Json};

use super::rows::Rows;
use crate::command::Project;
use crate::fixture::{self, Database, Prepared};
use crate::measure::{Samples, millis, rate, under_writes};
use crate::relay::Subscriber;

pub(super) async fn long_log(database: &Database, rows: &mut Rows<'_>) -> Result<()> {
    let toml = database.toml("");
    // The log goes with the last installation, so each run starts with one that holds only its own changes.
    let reinstall = async || {
        let admin = Freshline::builder().config(Config::parse(&toml)?).admin().await?;
        admin.uninstall().await?;
        anyhow::Ok(admin.install().await?)
    };
    let write = async |count: usize| {
        let batch = |first| {
            format!(
                "BEGIN; UPDATE items SET version = version + 1 WHERE id BETWEEN {first} AND {first} + 99; COMMIT;"
            )
        };
        database.server.execute(&(0..count).step_by(100).map(batch).collect::<String>()).await;
    };
    let start = async |count| {
        reinstall().await?;
        write(count).await;
        let builder = Freshline::builder().config(Config::parse(&toml)?);
        millis(async {
            builder.start().await?.shutdown().await;
            anyhow::Ok(())
        })
        .await
    };
    rows.add("Starting on a log of # changes", 9000, start).await?;

    let subscriber = Subscriber::install(database).await?;
    let drain = async |count| {
        write(count).await;
        subscriber.drain(database).await
    };
    rows.add("Relay: draining # changes", 10_000, drain).await
}

pub(super) async fn many_tables(database: &Database, rows: &mut Rows<'_>) -> Result<()> {
    const COMMANDS: [&str; 4] = ["init", "install", "check", "uninstall"];
    let (options, mut figures): (_, [[Samples; 5]; 2]) = (rows.options(), Default::default());
    for (count, figures) in [10, 100].into_iter().zip(&mut figures) {
        let url = database.server.create_database(&format!("tables{count}")).await;
        let create = |index| {
            format!(
                "CREATE TABLE t{index} (id bigint PRIMARY KEY, name text, made date, price numeric, version bigint);
                 INSERT INTO t{index} SELECT n, 'name', now(), n, 1 FROM generate_series(0, 99) n;"
            )
        };
        freshline_testkit::postgres_client(&url)
            .await
            .batch_execute(&(0..count).map(create).collect::<String>())
            .await?;
        let cache = |index| {
            format!("[caches.t{index}]\nquery = 'SELECT * FROM t{index} WHERE id = $1'\nttl = '1h'\n")
        };
        let caches: String = (0..count).map(cache).collect();
        let toml = format!("[source]\nurl = {url:?}\n[statements]\nttl = '1h'\n{caches}");
        let project = Project::new(Some(&toml))?;
        for _ in 0..options.repeats {
            figures[0].0.push(millis(Project::new(None)?.run(&["init", &url])).await?);
            for (command, samples) in COMMANDS.into_iter().zip(figures.iter_mut()).skip(1) {
                samples.0.push(millis(project.run(&[command])).await?);
            }
        }
        let node = fixture::node(&toml).await?;
        let write =
            Prepared::new(&url, 2, "UPDATE t1 SET version = version + 1 WHERE id = $1::bigint % 100").await?;
        let read = FirstRow(node.query("t0")?);
        for _ in 0..options.repeats {
            figures[4].0.push(1e3 / under_writes(&write, rate(options.run_time(), 1, &read)).await?);
        }
        node.shutdown().await;
    }
    let names = COMMANDS.map(|command| format!("`{command}` with # tables")).into_iter();
    for (index, what) in names.chain(["A strict read under writes, with # watched tables".into()]).enumerate()
    {
        rows.show(&what, 10, &figures[0][index], &figures[1][index]);
    }
    Ok(())
}

#[derive(Clone)]
struct FirstRow(freshline::Cache<i64, Json>);

impl crate::measure::Operation for FirstRow {
    async fn run(&self, _: usize) -> Result<()> {
        Ok(self.0.get(&0).await.map(drop)?)
    }
}
