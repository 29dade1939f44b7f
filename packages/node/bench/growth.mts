// Node's side of `scripts/bench growth`. It does one piece of work of a given size, and says how long that took.

import { Freshline } from "freshline";
import { answerWith, readSetup } from "./lines.mjs";

interface Question {
  work: keyof typeof works;
  size: number;
  /** For a select, whose one parameter is the size. */
  sql: string;
}

const config = { statements: { ttl: "1h" }, caches: { computed: { ttl: "1h", depends_on: [] } } };
const options = { source: await readSetup<string>(), config };
await Freshline.install(options);
const node = await Freshline.start(options);
const computed = node.cache<number>("computed");

const ITEM = "SELECT id, body FROM items WHERE id = $1";
const OWN_ITEM = "SELECT id FROM items WHERE id = current_setting('app.person')::int";
let unusedKey = 0;

/** Reads one after another, under one barrier. */
function inScope(size: number, read: (index: number) => Promise<unknown>): Promise<void> {
  return node.scope(async () => {
    for (let index = 0; index < size; index++) await read(index);
  });
}

const works = {
  select: (size: number, sql: string) => node.select(sql, [size]),
  scope: (size: number) => inScope(size, (id) => node.select(ITEM, [id])),
  identities: (size: number) =>
    inScope(size, (id) => node.select(OWN_ITEM, [], { identity: { settings: { "app.person": `${id}` } } })),
  loaders: (size: number) =>
    Promise.all(Array.from({ length: size }, () => computed.getOrLoad(unusedKey++, async () => "loaded"))),
  value: (size: number) =>
    computed.getOrLoad(unusedKey++, async () =>
      Array.from({ length: size }, (_, id) => ({ id, name: `Product ${id}` })),
    ),
};

function readsThatWereNoHits(): number {
  const counts = node.report().caches.flatMap(({ reads }) => Object.entries(reads));
  return counts.reduce((sum, [outcome, count]) => (outcome === "hit-current" ? sum : sum + count), 0);
}

await answerWith(async ({ work, size, sql }: Question) => {
  const [before, began] = [readsThatWereNoHits(), performance.now()];
  await works[work](size, sql);
  return { millis: performance.now() - began, isHit: readsThatWereNoHits() === before };
});
