import { Injectable, type OnApplicationShutdown } from "@nestjs/common";
import { ConfigService } from "@nestjs/config";
import { Redis } from "ioredis";

type Part = string | number;

function keyOf(cache: string, parts: Part[]): string {
  const escaped = parts.map((part) => String(part).replaceAll("%", "%25").replaceAll(":", "%3A"));
  return [cache, ...escaped].join(":");
}

/** Freshline, through a stock Redis client. */
@Injectable()
export class Cache implements OnApplicationShutdown {
  private readonly redis: Redis;

  constructor(config: ConfigService) {
    this.redis = new Redis(config.getOrThrow<string>("FRESHLINE_URL"));
  }

  /** The row of a cache that has a query, or null if there is none. */
  async get<T>(cache: string, ...parts: Part[]): Promise<T | null> {
    const json = await this.redis.get(keyOf(cache, parts));
    return json === null ? null : (JSON.parse(json) as T);
  }

  /**
   * A value that this service computes. It is stored only if nothing that it depends on changed meanwhile.
   * `compute` must query the pool, and not the caller's transaction, whose writes may still be rolled back.
   */
  async computed<T>(cache: string, parts: Part[], compute: () => Promise<T>): Promise<T> {
    const key = keyOf(cache, parts);
    const [json, token] = (await this.redis.call("FRESHLINE.GET", key)) as [string | null, string | null];
    if (json !== null) return JSON.parse(json) as T;
    const value = await compute();
    // A fill that is refused or lost costs only a miss: the value is still right for this caller.
    if (token !== null)
      await this.redis.call("FRESHLINE.FILL", key, token, JSON.stringify(value)).catch(() => {});
    return value;
  }

  /** After a commit: once this returns, no server gives the older value. */
  async settle(): Promise<void> {
    // The write stands either way. Waiting out the lease, 2 s by default, does what a failed settle did not.
    await this.redis.call("FRESHLINE.SETTLE").catch(() => new Promise((done) => setTimeout(done, 2500)));
  }

  onApplicationShutdown(): void {
    this.redis.disconnect();
  }
}
