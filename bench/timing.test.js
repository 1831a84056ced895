import assert from "node:assert/strict";
import { test } from "node:test";

import { median } from "./timing.js";

test("the median of an even count lies between the two values in the middle", () => {
  assert.equal(median([100, 2, 1, 10]), 6);
  assert.equal(median([100, 2, 10]), 10);
});
