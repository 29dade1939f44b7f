-- A blog with 500 users, 1,000 articles and 5,000 comments. `{id}` is each database's integer primary key.
CREATE TABLE users (
  id {id}, email text NOT NULL, username text NOT NULL UNIQUE, name text NOT NULL, bio text NOT NULL DEFAULT '',
  last_seen bigint NOT NULL DEFAULT 0);
CREATE UNIQUE INDEX users_email ON users (lower(email));
CREATE TABLE categories (id {id}, name text NOT NULL);
CREATE TABLE tags (id {id}, name text NOT NULL UNIQUE);
CREATE TABLE articles (
  id {id}, slug text NOT NULL UNIQUE, author_id bigint NOT NULL REFERENCES users,
  category_id bigint REFERENCES categories, status text NOT NULL, title text NOT NULL, body text NOT NULL,
  published_at bigint NOT NULL, views bigint NOT NULL DEFAULT 0);
CREATE INDEX articles_author ON articles (author_id);
CREATE INDEX articles_category ON articles (category_id);
CREATE INDEX articles_published ON articles (published_at);
CREATE TABLE comments (
  id {id}, article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE,
  author_id bigint NOT NULL REFERENCES users, body text NOT NULL);
CREATE INDEX comments_article ON comments (article_id);
CREATE INDEX comments_author ON comments (author_id);
CREATE TABLE article_tags (
  article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE, tag_id bigint NOT NULL REFERENCES tags,
  PRIMARY KEY (article_id, tag_id));
CREATE INDEX article_tags_tag ON article_tags (tag_id);
CREATE TABLE favorites (
  user_id bigint NOT NULL REFERENCES users, article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE,
  PRIMARY KEY (user_id, article_id));
CREATE INDEX favorites_article ON favorites (article_id);
CREATE TABLE follows (
  follower_id bigint NOT NULL REFERENCES users, followee_id bigint NOT NULL REFERENCES users,
  PRIMARY KEY (follower_id, followee_id));
CREATE INDEX follows_followee ON follows (followee_id);
CREATE VIEW article_cards AS
  SELECT a.id, a.slug, a.title, u.name AS author, c.name AS category
  FROM articles a JOIN users u ON u.id = a.author_id LEFT JOIN categories c ON c.id = a.category_id
  WHERE a.status = 'published';

-- Remainders of primes scatter the rows in the same way on both databases.
CREATE TABLE numbers (n bigint);
WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 5000) INSERT INTO numbers SELECT n FROM up;
INSERT INTO users (id, email, username, name)
  SELECT n, 'User' || n || '@example.com', 'user' || n, 'Name ' || n FROM numbers WHERE n <= 500;
INSERT INTO categories SELECT n, 'Category ' || n FROM numbers WHERE n <= 12;
INSERT INTO tags SELECT n, 'tag' || n FROM numbers WHERE n <= 50;
INSERT INTO articles (id, slug, author_id, category_id, status, title, body, published_at)
  SELECT n, 'article-' || n, 1 + n * n % 1009 % 200, nullif(n * 7 % 13, 0),
    CASE WHEN n % 17 = 0 THEN 'draft' ELSE 'published' END, 'Title ' || n,
    replace('..........', '.', 'Some forty characters of an article. '), n
  FROM numbers WHERE n <= 1000;
INSERT INTO comments SELECT n, 1 + n * n * n % 5003 % 1000, 1 + n * n % 5009 % 500, 'Comment ' || n FROM numbers;
INSERT INTO article_tags SELECT DISTINCT 1 + n % 1000, 1 + n * n % 3001 % 50 FROM numbers WHERE n <= 3000;
INSERT INTO favorites SELECT DISTINCT 1 + n % 500, 1 + n * n % 4001 % 1000 FROM numbers WHERE n <= 4000;
INSERT INTO follows SELECT DISTINCT 1 + n % 500, 1 + n * n % 4003 % 200 FROM numbers WHERE n <= 4000;
DROP TABLE numbers;
ANALYZE;
