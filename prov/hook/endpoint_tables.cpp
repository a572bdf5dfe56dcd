// The tables of every kind of endpoint.
#include "prov/hook/forward.hpp"
#include "prov/hook/special.hpp"
#include "src/fid_ops.hpp"

namespace weft::hook {
namespace {

constexpr fi_ops_ep ep_table = {
    .size = sizeof(fi_ops_ep),
    .cancel = plain<"fi_cancel(fid, context)", &fi_ops_ep::cancel>,
    .getopt = plain<"fi_getopt(fid, level, option, value, len)", &fi_ops_ep::getopt>,
    .setopt = plain<"fi_setopt(fid, level, option, value, len)", &fi_ops_ep::setopt>,
    .tx_ctx = opens<fid_ep, "fi_tx_context(ep, number, attr, tx, context)", &fi_ops_ep::tx_ctx>,
    .rx_ctx = opens<fid_ep, "fi_rx_context(ep, number, attr, rx, context)", &fi_ops_ep::rx_ctx>,
    .rx_size_left = plain<"fi_rx_size_left(ep)", &fi_ops_ep::rx_size_left>,
    .tx_size_left = plain<"fi_tx_size_left(ep)", &fi_ops_ep::tx_size_left>,
};

constexpr fi_ops_cm cm_table = {
    .size = sizeof(fi_ops_cm),
    .setname = plain<"fi_setname(fid, name, len)", &fi_ops_cm::setname>,
    .getname = plain<"fi_getname(fid, name, len)", &fi_ops_cm::getname>,
    .getpeer = plain<"fi_getpeer(ep, name, len)", &fi_ops_cm::getpeer>,
    .connect = plain<"fi_connect(ep, name, data, len)", &fi_ops_cm::connect>,
    .listen = plain<"fi_listen(pep)", &fi_ops_cm::listen>,
    .accept = plain<"fi_accept(ep, data, len)", &fi_ops_cm::accept>,
    .reject = plain<"fi_reject(pep, request, data, len)", &fi_ops_cm::reject>,
    .shutdown = plain<"fi_shutdown(ep, flags)", &fi_ops_cm::shutdown>,
    .join = join_group,
};

constexpr fi_ops_msg msg_table = {
    .size = sizeof(fi_ops_msg),
    .recv = transfer<"fi_recv(ep, buf, len, desc, source, context)", &fi_ops_msg::recv>,
    .recvv = transfer<"fi_recvv(ep, iov, desc, count, source, context)", &fi_ops_msg::recvv>,
    .recvmsg = transfer<"fi_recvmsg(ep, msg, flags)", &fi_ops_msg::recvmsg>,
    .send = transfer<"fi_send(ep, buf, len, desc, dest, context)", &fi_ops_msg::send>,
    .sendv = transfer<"fi_sendv(ep, iov, desc, count, dest, context)", &fi_ops_msg::sendv>,
    .sendmsg = transfer<"fi_sendmsg(ep, msg, flags)", &fi_ops_msg::sendmsg>,
    .inject = transfer<"fi_inject(ep, buf, len, dest)", &fi_ops_msg::inject>,
    .senddata = transfer<"fi_senddata(ep, buf, len, desc, data, dest, context)", &fi_ops_msg::senddata>,
    .injectdata = transfer<"fi_injectdata(ep, buf, len, data, dest)", &fi_ops_msg::injectdata>,
};

constexpr fi_ops_tagged tagged_table = {
    .size = sizeof(fi_ops_tagged),
    .recv = transfer<"fi_trecv(ep, buf, len, desc, source, tag, ignore, context)", &fi_ops_tagged::recv>,
    .recvv = transfer<"fi_trecvv(ep, iov, desc, count, source, tag, ignore, context)", &fi_ops_tagged::recvv>,
    .recvmsg = transfer<"fi_trecvmsg(ep, msg, flags)", &fi_ops_tagged::recvmsg>,
    .send = transfer<"fi_tsend(ep, buf, len, desc, dest, tag, context)", &fi_ops_tagged::send>,
    .sendv = transfer<"fi_tsendv(ep, iov, desc, count, dest, tag, context)", &fi_ops_tagged::sendv>,
    .sendmsg = transfer<"fi_tsendmsg(ep, msg, flags)", &fi_ops_tagged::sendmsg>,
    .inject = transfer<"fi_tinject(ep, buf, len, dest, tag)", &fi_ops_tagged::inject>,
    .senddata = transfer<"fi_tsenddata(ep, buf, len, desc, data, dest, tag, context)", &fi_ops_tagged::senddata>,
    .injectdata = transfer<"fi_tinjectdata(ep, buf, len, data, dest, tag)", &fi_ops_tagged::injectdata>,
};

constexpr fi_ops_rma rma_table = {
    .size = sizeof(fi_ops_rma),
    .read = transfer<"fi_read(ep, buf, len, desc, source, offset, key, context)", &fi_ops_rma::read>,
    .readv = transfer<"fi_readv(ep, iov, desc, count, source, offset, key, context)", &fi_ops_rma::readv>,
    .readmsg = transfer<"fi_readmsg(ep, msg, flags)", &fi_ops_rma::readmsg>,
    .write = transfer<"fi_write(ep, buf, len, desc, dest, offset, key, context)", &fi_ops_rma::write>,
    .writev = transfer<"fi_writev(ep, iov, desc, count, dest, offset, key, context)", &fi_ops_rma::writev>,
    .writemsg = transfer<"fi_writemsg(ep, msg, flags)", &fi_ops_rma::writemsg>,
    .inject = transfer<"fi_inject_write(ep, buf, len, dest, offset, key)", &fi_ops_rma::inject>,
    .writedata = transfer<"fi_writedata(ep, buf, len, desc, data, dest, offset, key, context)", &fi_ops_rma::writedata>,
    .injectdata = transfer<"fi_inject_writedata(ep, buf, len, data, dest, offset, key)", &fi_ops_rma::injectdata>,
};

constexpr fi_ops_atomic atomic_table = {
    .size = sizeof(fi_ops_atomic),
    .write =
        transfer<"fi_atomic(ep, buf, count, desc, dest, offset, key, datatype, op, context)", &fi_ops_atomic::write>,
    .writev =
        transfer<"fi_atomicv(ep, iov, desc, count, dest, offset, key, datatype, op, context)", &fi_ops_atomic::writev>,
    .writemsg = transfer<"fi_atomicmsg(ep, msg, flags)", &fi_ops_atomic::writemsg>,
    .inject = transfer<"fi_inject_atomic(ep, buf, count, dest, offset, key, datatype, op)", &fi_ops_atomic::inject>,
    .readwrite =
        transfer<"fi_fetch_atomic(ep, buf, count, desc, result, result_desc, dest, offset, key, datatype, op, context)",
                 &fi_ops_atomic::readwrite>,
    .readwritev = transfer<"fi_fetch_atomicv(ep, iov, desc, count, resultv, result_desc, result_count, dest, offset, "
                           "key, datatype, op, context)",
                           &fi_ops_atomic::readwritev>,
    .readwritemsg = transfer<"fi_fetch_atomicmsg(ep, msg, resultv, result_desc, result_count, flags)",
                             &fi_ops_atomic::readwritemsg>,
    .compwrite = transfer<"fi_compare_atomic(ep, buf, count, desc, compare, compare_desc, result, result_desc, dest, "
                          "offset, key, datatype, op, context)",
                          &fi_ops_atomic::compwrite>,
    .compwritev = transfer<"fi_compare_atomicv(ep, iov, desc, count, comparev, compare_desc, compare_count, resultv, "
                           "result_desc, result_count, dest, offset, key, datatype, op, context)",
                           &fi_ops_atomic::compwritev>,
    .compwritemsg = transfer<"fi_compare_atomicmsg(ep, msg, comparev, compare_desc, compare_count, resultv, "
                             "result_desc, result_count, flags)",
                             &fi_ops_atomic::compwritemsg>,
    .writevalid = plain<"fi_atomicvalid(ep, datatype, op, max_count)", &fi_ops_atomic::writevalid>,
    .readwritevalid = plain<"fi_fetch_atomicvalid(ep, datatype, op, max_count)", &fi_ops_atomic::readwritevalid>,
    .compwritevalid = plain<"fi_compare_atomicvalid(ep, datatype, op, max_count)", &fi_ops_atomic::compwritevalid>,
};

constexpr fi_ops_collective collective_table = {
    .size = sizeof(fi_ops_collective),
    .barrier = transfer<"fi_barrier(ep, group, context)", &fi_ops_collective::barrier>,
    .broadcast = transfer<"fi_broadcast(ep, buf, count, desc, group, root, datatype, flags, context)",
                          &fi_ops_collective::broadcast>,
    .alltoall = transfer<"fi_alltoall(ep, buf, count, desc, result, result_desc, group, datatype, flags, context)",
                         &fi_ops_collective::alltoall>,
    .allreduce =
        transfer<"fi_allreduce(ep, buf, count, desc, result, result_desc, group, datatype, op, flags, context)",
                 &fi_ops_collective::allreduce>,
    .allgather = transfer<"fi_allgather(ep, buf, count, desc, result, result_desc, group, datatype, flags, context)",
                          &fi_ops_collective::allgather>,
    .reduce_scatter =
        transfer<"fi_reduce_scatter(ep, buf, count, desc, result, result_desc, group, datatype, op, flags, context)",
                 &fi_ops_collective::reduce_scatter>,
    .reduce =
        transfer<"fi_reduce(ep, buf, count, desc, result, result_desc, group, root, datatype, op, flags, context)",
                 &fi_ops_collective::reduce>,
    .scatter = transfer<"fi_scatter(ep, buf, count, desc, result, result_desc, group, root, datatype, flags, context)",
                        &fi_ops_collective::scatter>,
    .gather = transfer<"fi_gather(ep, buf, count, desc, result, result_desc, group, root, datatype, flags, context)",
                       &fi_ops_collective::gather>,
    .msg = transfer<"fi_collective_msg(ep, msg, resultv, result_desc, result_count, flags)", &fi_ops_collective::msg>,
    .barrier2 = transfer<"fi_barrier2(ep, group, flags, context)", &fi_ops_collective::barrier2>,
};

} // namespace

void set_endpoint_tables(fid_ep& ep) noexcept {
    ep.ops = abi_table(ep_table);
    ep.cm = abi_table(cm_table);
    ep.msg = abi_table(msg_table);
    ep.tagged = abi_table(tagged_table);
    ep.rma = abi_table(rma_table);
    ep.atomic = abi_table(atomic_table);
    ep.collective = abi_table(collective_table);
}

} // namespace weft::hook
