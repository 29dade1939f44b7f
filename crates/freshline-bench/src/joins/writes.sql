-- Each write follows a line with its name, and then its share of a hundred writes.

--- last_seen: 30
UPDATE users SET last_seen = {new} WHERE id = {user}

--- view count: 10
UPDATE articles SET views = views + 1 WHERE id = {article}

--- new comment: 14
INSERT INTO comments SELECT {new}, id, {user}, 'Comment {new}' FROM articles WHERE id = {article}

--- edited comment: 3
UPDATE comments SET body = 'Edited {new}' WHERE id = {any comment}

--- deleted comment: 3
DELETE FROM comments WHERE id = {any comment}

--- favorite: 8
INSERT INTO favorites SELECT {user}, id FROM articles WHERE id = {article} ON CONFLICT DO NOTHING

--- removed favorite: 2
DELETE FROM favorites WHERE user_id = {user} AND article_id = (SELECT min(article_id) FROM favorites WHERE user_id = {user})

--- follow: 3
INSERT INTO follows VALUES ({user}, {any user}) ON CONFLICT DO NOTHING

--- unfollow: 1
DELETE FROM follows WHERE follower_id = {user} AND followee_id = (SELECT min(followee_id) FROM follows WHERE follower_id = {user})

--- edited body: 4
UPDATE articles SET body = 'Edited {new}' WHERE id = {article}

--- edited title: 3
UPDATE articles SET title = 'Title {new}' WHERE id = {any article}

--- new article: 3
INSERT INTO articles (id, slug, author_id, category_id, status, title, body, published_at)
  VALUES ({new}, 'article-{new}', {user}, {category}, 'published', 'Title {new}', 'Body', {new});
INSERT INTO article_tags VALUES ({new}, {tag})

--- changed status: 1
UPDATE articles SET status = CASE status WHEN 'draft' THEN 'published' ELSE 'draft' END WHERE id = {any article}

--- new author: 1
UPDATE articles SET author_id = {any user} WHERE id = {article}

--- new category: 1
UPDATE articles SET category_id = {category} WHERE id = {any article}

--- added tag: 2
INSERT INTO article_tags SELECT id, {tag} FROM articles WHERE id = {any article} ON CONFLICT DO NOTHING

--- deleted article: 1
DELETE FROM articles WHERE id = {any article}

--- sign-up: 4
INSERT INTO users (id, email, username, name) VALUES ({new}, 'User{new}@example.com', 'user{new}', 'Name {new}')

--- edited bio: 3
UPDATE users SET bio = 'Bio {new}' WHERE id = {user}

--- changed name: 2
UPDATE users SET name = 'Name {new}' WHERE id = {any user}

--- changed email: 1
UPDATE users SET email = 'New{new}@example.com' WHERE id = {any user}
