-- Each query follows a line with its name, and then the parts of its key.

--- Page with author: article-{article}
SELECT a.id, a.title, a.body, u.username, u.name, u.bio
FROM articles a INNER JOIN users u ON u.id = a.author_id WHERE a.slug = $1 LIMIT 1

--- Comments with authors: {article}
SELECT c.id, c.body, u.username, u.name
FROM comments c LEFT JOIN users u ON u.id = c.author_id WHERE c.article_id = $1 ORDER BY c.id

--- List with counts, by GROUP BY: {user}
SELECT a.id, a.title, count(c.id) AS comments
FROM articles a LEFT JOIN comments c ON c.article_id = a.id
WHERE a.author_id = $1 GROUP BY a.id, a.title ORDER BY a.id DESC

--- Profile with counts, by subqueries: user{user}
SELECT u.id, u.name, u.bio,
  (SELECT count(*) FROM follows f WHERE f.followee_id = u.id) AS followers,
  (SELECT count(*) FROM articles a WHERE a.author_id = u.id AND a.status = 'published') AS articles
FROM users u WHERE u.username = $1

--- Front page:
SELECT a.id, a.slug, a.title, u.name
FROM articles a JOIN users u ON u.id = a.author_id
WHERE a.status = 'published' ORDER BY a.published_at DESC LIMIT 20

--- Front page with counts:
SELECT a.id, a.title, u.name, (SELECT count(*) FROM favorites f WHERE f.article_id = a.id) AS favorites
FROM articles a JOIN users u ON u.id = a.author_id
WHERE a.status = 'published' ORDER BY a.published_at DESC, a.id DESC LIMIT 10

--- Page of a category: {category} {offset}
SELECT a.slug, a.title, u.name, c.name AS category
FROM articles a JOIN users u ON u.id = a.author_id JOIN categories c ON c.id = a.category_id
WHERE a.category_id = $1 AND a.status = 'published' ORDER BY a.published_at DESC LIMIT 10 OFFSET $2

--- Feed through follows: {user}
SELECT a.id, a.title, u.name
FROM articles a JOIN follows f ON f.followee_id = a.author_id JOIN users u ON u.id = a.author_id
WHERE f.follower_id = $1 AND a.status = 'published' ORDER BY a.published_at DESC LIMIT 10

--- Tags of an article: {article}
SELECT t.id, t.name FROM tags t INNER JOIN article_tags l ON t.id = l.tag_id WHERE l.article_id = $1 ORDER BY t.name

--- Articles with a tag: tag{tag}
SELECT a.id, a.title, u.name
FROM articles a JOIN article_tags l ON l.article_id = a.id JOIN tags t ON t.id = l.tag_id
  JOIN users u ON u.id = a.author_id
WHERE t.name = $1 AND a.status = 'published' ORDER BY a.published_at DESC LIMIT 10

--- Favorites, by EXISTS: {user}
SELECT a.id, a.title FROM articles a
WHERE EXISTS (SELECT 1 FROM favorites f WHERE f.article_id = a.id AND f.user_id = $1) ORDER BY a.id

--- Followed users, by IN: {user}
SELECT u.id, u.name FROM users u
WHERE u.id IN (SELECT f.followee_id FROM follows f WHERE f.follower_id = $1) ORDER BY u.id

--- Unanswered, by NOT EXISTS: {user}
SELECT a.id, a.title FROM articles a
WHERE a.author_id = $1 AND NOT EXISTS (SELECT 1 FROM comments c WHERE c.article_id = a.id) ORDER BY a.id

--- A view: article-{article}
SELECT * FROM article_cards WHERE slug = $1

--- Login by lower(email): USER{user}@example.com
SELECT id, username, name FROM users WHERE lower(email) = lower($1) LIMIT 1

--- A pair of terms: {user} {article}
SELECT count(*) AS favorited FROM favorites WHERE user_id = $1 AND article_id = $2

--- A status and an author: published {user}
SELECT id, title FROM articles WHERE status = $1 AND author_id = $2 ORDER BY published_at DESC

--- A list as a key: {articles}
SELECT a.id, a.title, u.name FROM articles a JOIN users u ON u.id = a.author_id WHERE a.id {in list} ORDER BY a.id

--- Activity, by UNION: {user}
SELECT 'article' AS kind, a.id, a.title FROM articles a WHERE a.author_id = $1
UNION ALL
SELECT 'comment', c.id, a.title FROM comments c JOIN articles a ON a.id = c.article_id WHERE c.author_id = $1
ORDER BY 2 DESC, 1 LIMIT 20

--- Replies to an author, by a CTE: {user}
WITH mine AS (SELECT id, title FROM articles WHERE author_id = $1)
SELECT c.id, c.body, mine.title, u.name
FROM mine JOIN comments c ON c.article_id = mine.id JOIN users u ON u.id = c.author_id ORDER BY c.id DESC LIMIT 10

--- Related articles, by a self-join: {article}
SELECT a.id, a.title, count(*) AS shared
FROM article_tags own JOIN article_tags other ON other.tag_id = own.tag_id JOIN articles a ON a.id = other.article_id
WHERE own.article_id = $1 AND a.id <> $1 GROUP BY a.id, a.title ORDER BY shared DESC, a.id LIMIT 5
