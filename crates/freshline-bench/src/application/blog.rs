//! The application's SQL and its requests. The Node.js application is given both as JSON.

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use serde::Serialize;

use crate::joins::{ARTICLES, USERS};
use crate::workload::{Section, Zipf, sections};

/// The key of the read `latest`, which is its length.
const FRONT_PAGE: i64 = 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Read {
    pub(super) name: &'static str,
    pub(super) sql: &'static str,
    pub(super) is_list: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Write {
    pub(super) sql: &'static str,
    /// Finds the further keys that cache-aside must delete.
    pub(super) keys_sql: Option<&'static str>,
    #[serde(skip)]
    share: usize,
    #[serde(skip)]
    parameters: Vec<&'static str>,
}

/// Reads and writes are named by their places in [`Blog`].
#[derive(Clone, Serialize)]
#[serde(untagged)]
pub(super) enum Request {
    /// Reads with their keys. Each waits for the one before, as in ordinary code.
    Page {
        reads: Vec<(usize, i64)>,
    },
    Write {
        write: usize,
        values: Vec<i64>,
    },
}

#[derive(Serialize)]
pub(super) struct Blog {
    pub(super) reads: Vec<Read>,
    pub(super) writes: Vec<Write>,
}

impl Blog {
    pub(super) fn new() -> Result<Self> {
        let read = |Section { name, argument, sql }| Read { name, sql, is_list: argument == "list" };
        let write = |Section { argument, sql, .. }| {
            let (sql, keys_sql) = sql.split_once(";\n").map_or((sql, None), |(sql, keys)| (sql, Some(keys)));
            let mut words = argument.split(' ');
            let share = words.next().context("a write has no share")?.parse()?;
            anyhow::Ok(Write { sql, keys_sql, share, parameters: words.collect() })
        };
        Ok(Self {
            reads: sections(include_str!("reads.sql"))?.into_iter().map(read).collect(),
            writes: sections(include_str!("writes.sql"))?.into_iter().map(write).collect::<Result<_>>()?,
        })
    }

    /// Draws requests, of which `write_share` write. The newest articles and the oldest users are the most popular.
    pub(super) fn requests(&self, seed: u64, count: usize, write_share: f64) -> Result<Vec<Request>> {
        let (mut random, users, articles) = (Rng::with_seed(seed), Zipf::new(USERS), Zipf::new(ARTICLES));
        let writes = self.writes.iter().enumerate();
        let writes: Vec<_> = writes.flat_map(|(index, write)| vec![index; write.share]).collect();
        let draw = |_| {
            let (user, article) = (1 + users.rank(&mut random), ARTICLES - articles.rank(&mut random));
            let (user, article) = (user as i64, article as i64);
            if random.f64() >= write_share {
                return self.page(random.u8(..100), user, article);
            }
            let write = writes[random.usize(..writes.len())];
            let value = |parameter: &&str| match *parameter {
                "user" => Ok(user),
                "article" => Ok(article),
                "anyone" => Ok(random.i64(1..=USERS as i64)),
                other => bail!("no parameter is called {other}"),
            };
            let values = self.writes[write].parameters.iter().map(value).collect::<Result<_>>()?;
            Ok(Request::Write { write, values })
        };
        (0..count).map(draw).collect()
    }

    fn page(&self, percentile: u8, user: i64, article: i64) -> Result<Request> {
        let about_the_article = ["article", "tags", "comments", "favorites"].map(|name| (name, article));
        let content: &[_] = match percentile {
            0..50 => &about_the_article,
            50..70 => &[("latest", FRONT_PAGE)],
            70..85 => &[("articles_by", user)],
            _ => &[("feed", user)],
        };
        let find = |&(name, key): &(&str, i64)| {
            Ok((self.reads.iter().position(|read| read.name == name).context("no such read")?, key))
        };
        Ok(Request::Page { reads: [("user", user)].iter().chain(content).map(find).collect::<Result<_>>()? })
    }
}
