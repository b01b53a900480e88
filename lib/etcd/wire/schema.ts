import { fileURLToPath } from "node:url";
import protobuf from "protobufjs";

// Parsing etcd3's .proto files is slow and needs them on disk, so the build swaps this module for its result.
const root = new protobuf.Root().loadSync(fileURLToPath(import.meta.resolve("etcd3/proto/rpc.proto")), {
  keepCase: true,
});
// etcd 3.6 added this field after etcd3's copy was made.
root.lookupType("etcdserverpb.StatusResponse").add(new protobuf.Field("dbSizeQuota", 12, "int64"));

export const schema: protobuf.INamespace = root.toJSON();
