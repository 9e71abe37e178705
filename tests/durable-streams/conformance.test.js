import { runConformanceTests } from "@durable-streams/server-conformance-tests";
import { baseUrl } from "./support.js";

runConformanceTests({ baseUrl, subscriptions: true });
