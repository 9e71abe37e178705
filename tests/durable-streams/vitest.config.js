import { defineConfig } from "vitest/config";

const EXPECTED = 332;

/** The suite declares this group even when its `subscriptions` option is off, as it is here. */
const OPT_IN = "Reserved subscription APIs";

/** Fails a run in which any test of the suite was skipped, filtered out or never collected. */
const census = {
  onTestRunEnd(modules) {
    const tests = modules
      .flatMap((module) => [...module.children.allTests()])
      .filter((test) => !test.fullName.startsWith(OPT_IN));
    const passed = tests.filter((test) => test.result().state === "passed").length;
    console.log(`conformance: ${passed} of ${tests.length} passed, ${EXPECTED} expected`);
    if (tests.length !== EXPECTED || passed !== EXPECTED) process.exitCode = 1;
  },
};

export default defineConfig({
  test: {
    include: ["conformance.test.js"],
    reporters: ["default", census],
    testTimeout: 60_000,
  },
});
