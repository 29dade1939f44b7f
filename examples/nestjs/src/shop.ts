import {
  Body,
  ConflictException,
  Controller,
  Get,
  NotFoundException,
  Param,
  ParseIntPipe,
  Post,
  Put,
} from "@nestjs/common";
import { Cache } from "./cache.js";
import { Database } from "./database.js";

interface Product {
  id: number;
  name: string;
  cents: number;
}

interface Summary {
  spent: number;
  bought: string[];
  computedAt: number;
}

function found<T>(value: T | null): T {
  if (value === null) throw new NotFoundException();
  return value;
}

@Controller()
export class Shop {
  constructor(
    private readonly cache: Cache,
    private readonly database: Database,
  ) {}

  @Get("products/:id")
  async product(@Param("id", ParseIntPipe) id: number): Promise<Product> {
    return found(await this.cache.get<Product>("product", id));
  }

  @Put("products/:id")
  async reprice(
    @Param("id", ParseIntPipe) id: number,
    @Body("cents", ParseIntPipe) cents: number,
  ): Promise<Product> {
    await this.database.query("UPDATE products SET cents = $2 WHERE id = $1", [id, cents]);
    await this.cache.settle();
    return this.product(id);
  }

  @Get("customers/:id/balance")
  async balance(@Param("id", ParseIntPipe) id: number): Promise<{ balance: number }> {
    return found(await this.cache.get<{ balance: number }>("balance", id));
  }

  @Get("customers/:id/summary")
  summary(@Param("id", ParseIntPipe) id: number): Promise<Summary> {
    return this.cache.computed("summary", [id], async () => {
      const { rows } = await this.database.query<{ name: string; cents: number }>(
        "SELECT name, orders.cents FROM orders JOIN products ON products.id = product_id WHERE customer_id = $1",
        [id],
      );
      const spent = rows.reduce((sum, row) => sum + row.cents, 0);
      return { spent, bought: [...new Set(rows.map((row) => row.name))].sort(), computedAt: Date.now() };
    });
  }

  /** The database decides whether the money is there. A cache is for showing it. */
  @Post("customers/:id/orders")
  async order(
    @Param("id", ParseIntPipe) id: number,
    @Body("product", ParseIntPipe) product: number,
  ): Promise<Summary> {
    const { rowCount } = await this.database.query(
      `WITH paid AS (
         UPDATE customers SET balance = balance - cents FROM products
         WHERE customers.id = $1 AND products.id = $2 AND balance >= cents RETURNING cents)
       INSERT INTO orders (customer_id, product_id, cents) SELECT $1, $2, cents FROM paid`,
      [id, product],
    );
    if (rowCount === 0) throw new ConflictException("no such product, or too low a balance");
    await this.cache.settle();
    return this.summary(id);
  }
}
