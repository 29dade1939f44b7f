-- Queries with large results, whose misses are timed beside those of the everyday ones.

--- A whole category with bodies: {category}
SELECT a.id, a.title, a.body, u.name
FROM articles a JOIN users u ON u.id = a.author_id WHERE a.category_id = $1 ORDER BY a.id

--- All comments in a category: {category}
SELECT c.id, c.body, a.title, u.name
FROM articles a JOIN comments c ON c.article_id = a.id JOIN users u ON u.id = c.author_id
WHERE a.category_id = $1 ORDER BY c.id

--- Site map:
SELECT a.slug, a.title, u.username
FROM articles a JOIN users u ON u.id = a.author_id WHERE a.status = 'published' ORDER BY a.id
