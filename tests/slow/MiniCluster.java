import java.io.FileOutputStream;
import java.io.OutputStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** Runs one node of HDFS and YARN in the working directory, and writes its settings to conf/. Arguments are key=value. */
public class MiniCluster {
    public static void main(String[] arguments) throws Exception {
        Configuration settings = new YarnConfiguration();
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            settings.set(pair[0], pair[1]);
        }
        new MiniDFSCluster.Builder(settings).build().waitActive();
        MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
        yarn.init(settings);
        yarn.start();
        yarn.waitForNodeManagersToConnect(60_000);
        // MiniDFSCluster selects a class that only its own jar has.
        yarn.getConfig().unset("net.topology.node.switch.mapping.impl");
        for (String name : new String[] {"core-site.xml", "yarn-site.xml"}) {
            try (OutputStream file = new FileOutputStream("conf/" + name)) {
                yarn.getConfig().writeXml(file);
            }
        }
        System.out.println("the cluster is ready");
        Thread.currentThread().join();
    }
}
