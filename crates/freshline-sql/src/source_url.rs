//! Tells which database a URL names, and where a SQLite URL's file is, in the spellings that drivers and ORMs use.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::catalog::Dialect;

/// The scheme in lower case, without the driver that SQLAlchemy adds after a `+`.
fn scheme(url: &str) -> Option<String> {
    let (scheme, _) = url.trim_start().split_once(':')?;
    Some(scheme.split('+').next()?.to_ascii_lowercase())
}

/// The database that `url` names.
pub(crate) fn dialect(url: &str) -> Option<Dialect> {
    match scheme(url).as_deref() {
        Some("postgres" | "postgresql" | "postgis") => Some(Dialect::Postgres),
        Some("sqlite" | "sqlite3" | "file") => Some(Dialect::Sqlite),
        _ => has_keywords(url).then_some(Dialect::Postgres),
    }
}

/// Whether `text` is libpq's other form, such as `host=db dbname=shop`.
pub(crate) fn has_keywords(text: &str) -> bool {
    text.split_once('=').is_some_and(|(first, _)| {
        let keyword = first.trim();
        !keyword.is_empty() && keyword.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    })
}

/// The file that a SQLite URL names, if it names one. A relative path starts at `folder`.
///
/// Tools disagree about some spellings. Each meaning is then tried, and the first file that exists is taken.
pub(crate) fn sqlite_file(url: &str, folder: &Path) -> Option<PathBuf> {
    let (written_scheme, rest) = url.trim().split_once(':')?;
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    let is_file_scheme = written_scheme.eq_ignore_ascii_case("file");
    let after_slashes = rest.strip_prefix("//");
    let path = after_slashes.unwrap_or(rest);
    let path = &*percent_decode_str(path).decode_utf8_lossy();
    let is_memory =
        path.trim_start_matches('/') == ":memory:" || options.split('&').any(|it| it == "mode=memory");
    if path.is_empty() || is_memory {
        return None;
    }
    let meanings = match after_slashes.and(path.strip_prefix('/')) {
        // Prisma before version 7 starts a relative path at the folder of its schema.
        _ if is_file_scheme => vec![folder.join(path), folder.join("prisma").join(path)],
        // Only SQLAlchemy names a driver. To it, three slashes are a relative path and four an absolute one.
        Some(inner) if written_scheme.contains('+') || inner.starts_with('/') => vec![folder.join(inner)],
        // To sqlx, three slashes are an absolute path.
        Some(inner) => vec![folder.join(path), folder.join(inner)],
        None => vec![folder.join(path)],
    };
    meanings.iter().find(|file| file.is_file()).or(meanings.first()).cloned()
}

/// A SQLite URL with its relative path made to start at `folder`. `None` for any other URL.
#[doc(hidden)]
pub fn anchor_url(url: &str, folder: &Path) -> Option<String> {
    let file = sqlite_file(url, folder).filter(|_| dialect(url) == Some(Dialect::Sqlite))?;
    Some(format!("sqlite:{}", file.to_string_lossy().replace('%', "%25").replace('?', "%3F")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tools_url_chooses_its_database() {
        for url in ["POSTGRES://db", "postgresql+psycopg://db", "postgis://db", " host = db password=a:b"] {
            assert_eq!(dialect(url), Some(Dialect::Postgres), "{url}");
        }
        for url in ["sqlite:a.db", "sqlite+aiosqlite:///a.db", "sqlite3:db/a.db", "file:./a.db?limit=1"] {
            assert_eq!(dialect(url), Some(Dialect::Sqlite), "{url}");
        }
        for url in ["mysql://db?ssl=true", "prisma+postgres://host?api_key=1", "a.db", ""] {
            assert_eq!(dialect(url), None, "{url}");
        }
    }

    #[test]
    fn each_tools_sqlite_url_finds_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let (file, prismas) = (folder.path().join("a b.db"), folder.path().join("prisma/dev.db"));
        std::fs::create_dir(folder.path().join("prisma")).unwrap();
        [&file, &prismas].into_iter().for_each(|path| std::fs::write(path, "").unwrap());
        let absolute = file.display();
        for url in [
            "sqlite:a%20b.db?mode=rwc".to_owned(),
            "sqlite://a b.db".to_owned(),
            "sqlite:///a b.db".to_owned(),
            "sqlite+aiosqlite:///./a b.db".to_owned(),
            "file:./a b.db?connection_limit=1".to_owned(),
            format!("sqlite://{absolute}"),
            format!("sqlite:///{absolute}"),
            format!("file://{absolute}"),
        ] {
            let anchored = anchor_url(&url, folder.path()).unwrap();
            assert_eq!(sqlite_file(&anchored, Path::new("")).as_ref(), Some(&file), "{url}");
        }
        assert_eq!(sqlite_file("file:./dev.db", folder.path()), Some(prismas));
        for url in ["sqlite::memory:", "sqlite:///:memory:", "sqlite://", "file:a.db?mode=memory"] {
            assert_eq!(sqlite_file(url, folder.path()), None, "{url}");
        }
    }
}
