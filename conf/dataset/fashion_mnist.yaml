_target_: lae.data.mnist.Mnist
folder: FashionMNIST
root: ${oc.env:LAE_DATA_DIR,null} # null is your cache folder
