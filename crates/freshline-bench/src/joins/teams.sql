-- 1,000 teams, each of 100 among the first 5,000 people. The other 5,000 people are in no team.
CREATE TABLE people (id {id}, name text NOT NULL);
CREATE TABLE members (team_id bigint NOT NULL, person_id bigint NOT NULL, PRIMARY KEY (team_id, person_id));
WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 9999)
  INSERT INTO people SELECT n, 'Name ' || n FROM up;
INSERT INTO members SELECT team.id, (team.id * 37 + seat.id * 50) % 5000
  FROM people team, people seat WHERE team.id < 1000 AND seat.id < 100;
ANALYZE;
