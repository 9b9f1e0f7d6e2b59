"""The ops for which PyTorch has a spelling in ops that have kernels here.

They are named one by one, since some of PyTorch's decompositions call each other in a circle.
"""

from torch._decomp import decomposition_table

from ._library import kernel, overload_named

PLAIN = """
    addr aminmax binary_cross_entropy binary_cross_entropy_backward channel_shuffle col2im
    embedding_dense_backward glu glu_backward hardtanh huber_loss huber_loss_backward im2col
    index_fill.int_Scalar index_fill.int_Tensor isin.Tensor_Tensor linalg_cross
    log_sigmoid_backward log_sigmoid_forward logit logit_backward mish_backward mse_loss
    mse_loss_backward nan_to_num
    native_group_norm native_group_norm_backward nll_loss2d_backward nll_loss2d_forward
    nll_loss_backward nll_loss_forward _prelu_kernel _prelu_kernel_backward renorm
    smooth_l1_loss smooth_l1_loss_backward special_log_ndtr take trace unfold_backward
    _weight_norm_interface
"""
DIFFERENTIATED = """
    multi_margin_loss multilabel_margin_loss_forward
    grid_sampler_2d reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
    replication_pad2d replication_pad3d upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""

for names in (PLAIN, DIFFERENTIATED):
    for name in names.split():
        function = decomposition_table[overload_named(name)]
        kernel(name, differentiates=names is DIFFERENTIATED)(function)
